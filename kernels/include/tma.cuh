// The tensor memory accelerator: one thread copies a box between global and shared memory. For sm_90.
// Coordinates come innermost first, 2 to 5 of them. The shared end is aligned to 128 bytes, or to 8 swizzled rows.
#pragma once
#include "mbarrier.cuh"

// A kernel takes one as `const __grid_constant__ TensorMap`.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// How long L2 should keep what a load brings in.
enum class Evict : u64 { normal = 0x1000000000000000, first = 0x12F0000000000000, last = 0x14F0000000000000 };

__device__ __forceinline__ void tma_prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// One instruction in each rank. %0 to %4 are the coordinates, %5 is the map, and further operands follow.
#define TMA_ASM(rank, opcode, before, coordinates, after, ...)                                          \
  if constexpr (sizeof...(at) == rank)                                                                  \
  asm volatile("cp.async.bulk.tensor." #rank "d." opcode " " before "[%5, {" coordinates "}]" after ";" \
               :                                                                                        \
               : "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4]), "l"(&map), __VA_ARGS__          \
               : "memory")
#define TMA_COPY(opcode, before, after, ...)                                          \
  static_assert(sizeof...(at) >= 2 && sizeof...(at) <= 5, "give 2 to 5 coordinates"); \
  const int c[5] = {int(at)...};                                                      \
  TMA_ASM(2, opcode, before, "%0, %1", after, __VA_ARGS__);                           \
  TMA_ASM(3, opcode, before, "%0, %1, %2", after, __VA_ARGS__);                       \
  TMA_ASM(4, opcode, before, "%0, %1, %2, %3", after, __VA_ARGS__);                   \
  TMA_ASM(5, opcode, before, "%0, %1, %2, %3, %4", after, __VA_ARGS__)

// The barrier is credited with the whole box's bytes, zeros from out of bounds included.
template <Evict Policy = Evict::normal, class... Int>
__device__ __forceinline__ void tma_load(u32 to, const TensorMap& map, u32 barrier, Int... at) {
  TMA_COPY("shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint", "[%6], ", ", [%7], %8", "r"(to),
           "r"(barrier), "l"(u64(Policy)));
}

// Fills the same place, and credits the same barrier, in every block of the cluster whose bit is set in `ranks`.
template <Evict Policy = Evict::normal, class... Int>
__device__ __forceinline__ void tma_multicast(u32 to, const TensorMap& map, u32 barrier, u16 ranks, Int... at) {
  TMA_COPY("shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint", "[%6], ",
           ", [%7], %8, %9", "r"(to), "r"(barrier), "h"(ranks), "l"(u64(Policy)));
}

// Leaves out what is out of bounds. Whoever wrote `from` runs fence_async_proxy and synchronises first.
template <class... Int>
__device__ __forceinline__ void tma_store(const TensorMap& map, u32 from, Int... at) {
  TMA_COPY("global.shared::cta.bulk_group", "", ", [%6]", "r"(from));
}

#undef TMA_COPY
#undef TMA_ASM

__device__ __forceinline__ void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until all but the last Pending groups of this thread have read their shared memory.
template <int Pending = 0>
__device__ __forceinline__ void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Shows this thread's ordinary writes to shared memory to TMA and wgmma.
__device__ __forceinline__ void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
