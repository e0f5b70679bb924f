// Asynchronous matrix products by a warpgroup, d[64, N] = a[64, 16] * b[16, N] (+ d). For sm_90a.
// Lane l of warp w holds d[4j], d[4j + 1] at row 16w + l / 4, columns 8j + 2 * (l % 4) and the next, and
// d[4j + 2], d[4j + 3] eight rows below.
#pragma once
#include "types.cuh"
#include "wgmma_shapes.cuh"

// Describes a swizzled tile whose rows have RowBytes (128, 64 or 32), as a TMA box of that width leaves it.
// - Rows along k (not transposed): the next 16 k start 32 bytes on, and `panel_bytes` is unused.
// - Rows along m or n (transposed): the next 16 k start 16 rows on, and the next RowBytes of m or n `panel_bytes` on.
// Adding bytes / 16 to a descriptor moves its address.
template <int RowBytes = 128>
__device__ __forceinline__ u64 wgmma_descriptor(u32 address, u32 panel_bytes = 16) {
  static_assert(RowBytes == 128 || RowBytes == 64 || RowBytes == 32, "no such swizzle");
  constexpr u64 mode = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
  return ((address & 0x3FFFF) >> 4 | panel_bytes >> 4 << 16) | u64(8 * RowBytes >> 4) << 32 | mode << 62;
}

// Both operands from shared memory. `d` has N / 2 floats, and is overwritten unless `add`.
// T may also be f32, for tf32, or FP8: then k is 8 or 32, and nothing is transposed.
template <class T, int N, bool TransA = false, bool TransB = false>
__device__ __forceinline__ void wgmma(float* d, u64 a, u64 b, bool add) {
  WgmmaShape<N>::template from_shared<T, TransA, TransB>(d, a, b, add);
}

// A from four registers, each warp holding its 16 rows as for mma.sync. They must not change until the product ends.
template <class T, int N, bool TransB = false>
__device__ __forceinline__ void wgmma_from_registers(float* d, const u32* a, u64 b, bool add) {
  WgmmaShape<N>::template from_registers<T, TransB>(d, a, b, add);
}

// Before the first wgmma, and after any other instruction has touched its registers.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending = 0>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Emits nothing, but keeps the compiler from moving uses of these registers across a fence or a wait.
template <class Register, int Count>
__device__ __forceinline__ void pin_registers(Register (&r)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if constexpr (is_same<Register, float>) {
      asm volatile("" : "+f"(r[i])::"memory");
    } else if constexpr (is_same<Register, u32>) {
      asm volatile("" : "+r"(r[i])::"memory");
    } else {
      pin_registers(r[i]);
    }
  }
}

// A whole warpgroup gives registers back, or takes them, to end with Count a thread (a multiple of 8, 24 to 256).
template <int Count>
__device__ __forceinline__ void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ __forceinline__ void acquire_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}
