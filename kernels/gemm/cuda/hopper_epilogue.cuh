// The ways from the Hopper kernel's accumulators to C: straight, through shared memory, or summed over a cluster.
#pragma once
#include "hopper_ring.cuh"
#include "output.cuh"

using Sums = float[kSlabs][TILE_N / 2];

// Where a warpgroup's first slab lies in D, which is C, or C transposed if SWAP.
struct Origin {
  u32 matrix, row, column;
};

// A unit is 8 columns of a slab: four sums in each thread.
constexpr int kUnitsPerSlab = TILE_N / 8;
constexpr int kUnits = kSlabs * kUnitsPerSlab;

__device__ __forceinline__ void store_unit(const Output& c, Origin at, int unit, const float* sums) {
  const u32 row = at.row + unit / kUnitsPerSlab * 64 + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  const u32 column = at.column + unit % kUnitsPerSlab * 8 + threadIdx.x % 4 * 2;
  c.matrix(at.matrix).put_fragment<SWAP>(row, column, sums);
}

__device__ __forceinline__ void store_directly(const Output& c, Origin at, const Sums& sums) {
#pragma unroll
  for (int unit = 0; unit < kUnits; ++unit) {
    store_unit(c, at, unit, &sums[unit / kUnitsPerSlab][unit % kUnitsPerSlab * 4]);
  }
}

// Split-K in a cluster: every block owns some units, receives the others' sums for them, and adds them in order.
constexpr int kOwnedUnits = ceil_div(kUnits, SPLIT);
constexpr int kUnitBytes = kConsumerThreads * 16;

__device__ __forceinline__ int units_owned_by(int part) {
  return max(0, min(kOwnedUnits, kUnits - part * kOwnedUnits));
}

__device__ __forceinline__ void store_cluster_sum(const Output& c, Origin at, const Sums& sums, SharedLayout shared,
                                                  ClusterPlace cluster) {
  const u32 part = cluster.part();
  if constexpr (EPILOGUE_BYTES == 0) {  // the inbox is too big for a place of its own, and takes the ring's
    if (threadIdx.x % 32 < SPLIT) mbarrier_arrive_at(shared.rings_idle(), cluster.same_tile_in(threadIdx.x % 32));
    mbarrier_wait(shared.rings_idle(), 0);
  }
  const u32 inbox = shared.epilogue() + threadIdx.x * 16;
#pragma unroll
  for (int unit = 0; unit < kUnits; ++unit) {
    const float* d = &sums[unit / kUnitsPerSlab][unit % kUnitsPerSlab * 4];
    const u32 owner = unit / kOwnedUnits, slot = inbox + (part * kOwnedUnits + unit % kOwnedUnits) * kUnitBytes;
    if (owner == part) {
      store_shared(slot, {__float_as_uint(d[0]), __float_as_uint(d[1]), __float_as_uint(d[2]), __float_as_uint(d[3])});
    } else {
      const u32 rank = cluster.same_tile_in(owner);
      send_to_cluster(cluster_address(slot, rank), cluster_address(shared.sums_delivered(), rank),
                      {d[0], d[1], d[2], d[3]});
    }
  }
  mbarrier_wait(shared.sums_delivered(), 0);
#pragma unroll 2
  for (int owned = 0; owned < units_owned_by(part); ++owned) {
    float total[4] = {};
#pragma unroll
    for (int sender = 0; sender < SPLIT; ++sender) {
      const uint4 v = load_shared(inbox + (sender * kOwnedUnits + owned) * kUnitBytes);
      total[0] += __uint_as_float(v.x), total[1] += __uint_as_float(v.y);
      total[2] += __uint_as_float(v.z), total[3] += __uint_as_float(v.w);
    }
    store_unit(c, at, part * kOwnedUnits + owned, total);
  }
}

#if STAGED
// Holds a finished tile, rounded to 16 bits, and writes it in chunks of 64x64 through two buffers of shared memory.
// The chunks can be written one by one between the products of the next tile, so that the tensor cores never wait.
class StagedStore {
 public:
  static constexpr int kChunksPerSlab = ceil_div(TILE_N, 64);
  static constexpr int kChunks = kSlabs * kChunksPerSlab;
  static_assert(TILE_N >= 64 && sizeof(OUT) == 2, "a chunk is 64 lines of 128 bytes");

  __device__ StagedStore(const Output& c, const TensorMap& map, bool by_tma, SharedLayout shared, int consumer)
      : c_(c), map_(map), by_tma_(by_tma), consumer_(consumer), buffers_(shared.epilogue() + consumer * 2 * kBytes) {}

  __device__ __forceinline__ void take(Origin at, const Sums& sums) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
      for (int i = 0; i < TILE_N / 4; ++i) pairs_[slab][i] = pack2<OUT>(sums[slab][2 * i], sums[slab][2 * i + 1]);
    }
    at_ = at, next_ = 0;
  }

  __device__ bool pending() const { return next_ < kChunks; }

  __device__ __forceinline__ void write_chunk() {
    const u32 buffer = buffers_ + turn_;
    if (leads()) tma_store_wait<1>();
    barrier_sync(kStaging + consumer_, 128);
    fill_next(buffer);
    fence_async_proxy();
    barrier_sync(kStaging + consumer_, 128);
    const u32 row = at_.row + next_ / kChunksPerSlab * 64, column = at_.column + first_column(next_);
    drain(buffer, SWAP ? column : row, SWAP ? row : column);
    ++next_, turn_ ^= kBytes;
  }

  // Shared memory must outlive the copies from it.
  __device__ void finish() const {
    if (leads()) tma_store_wait<0>();
  }

 private:
  static constexpr int kBytes = 64 * 128;

  static __device__ bool leads() { return threadIdx.x % 128 == 0; }

  // A slab's last chunk ends with the slab, and may repeat columns of the one before.
  static __device__ constexpr int first_column(u32 chunk) {
    return chunk % kChunksPerSlab == kChunksPerSlab - 1 ? TILE_N - 64 : chunk % kChunksPerSlab * 64;
  }

  // In a loop the compiler would index by `next_`, and so move the registers to local memory.
  template <int Chunk = 0>
  __device__ __forceinline__ void fill_next(u32 buffer) const {
    if (Chunk == kChunks - 1 || next_ == Chunk) {
      fill(buffer, &pairs_[Chunk / kChunksPerSlab][first_column(Chunk) / 4]);
    } else if constexpr (Chunk < kChunks - 1) {
      fill_next<Chunk + 1>(buffer);
    }
  }

  static __device__ __forceinline__ void fill(u32 buffer, const u32* pairs) {
    const u32 lane = threadIdx.x % 32, row = threadIdx.x % 128 / 32 * 16 + lane / 8 % 2 * 8;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 column = 16 * i + lane / 16 * 8;
      const u32 offset = SWAP ? (column + lane % 8) * 128 + row * 2 : (row + lane % 8) * 128 + column * 2;
      stmatrix<SWAP>(buffer + swizzled(offset), pairs[4 * i], pairs[4 * i + 1], pairs[4 * i + 2], pairs[4 * i + 3]);
    }
  }

  __device__ __forceinline__ void drain(u32 buffer, u32 row, u32 column) const {
    if (by_tma_) {
      if (leads()) {
        if (row < c_.m && column < c_.n) tma_store(map_, buffer, column, row, at_.matrix);
        tma_store_commit();
      }
      return;
    }
    const Output c = c_.matrix(at_.matrix);
    const u32 lane = threadIdx.x % 32;
#pragma unroll 4
    for (u32 line = threadIdx.x % 128 / 32; line < 64; line += 4) {
      const u32 pair = *static_cast<const u32*>(__cvta_shared_to_generic(buffer + swizzled(line * 128 + lane * 4)));
      c.put(row + line, column + 2 * lane, {OUT{u16(pair)}, OUT{u16(pair >> 16)}});
    }
  }

  const Output& c_;
  const TensorMap& map_;
  const bool by_tma_;
  const int consumer_;
  const u32 buffers_;
  u32 turn_ = 0, next_ = kChunks;
  Origin at_;
  u32 pairs_[kSlabs][TILE_N / 4];
};
#endif
