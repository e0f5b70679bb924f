// The ways from the Hopper kernel's accumulators to C: straight from the registers, or through shared memory.
#pragma once
#include "hopper_ring.cuh"
#include "output.cuh"

// A thread's part of its warpgroup's slabs, Width columns of each.
template <int Width>
using Sums = float[kSlabs][Width / 2];

// Where a warpgroup's first slab lies in D, which is C, or C transposed if SWAP.
struct Origin {
  u32 matrix, row, column;
};

struct Destination {
  Output c;
  const TensorMap& map;  // of C, if its rows are aligned: BY_TMA
};

template <int Width>
__device__ __forceinline__ void store_directly(const Output& c, Origin at, const Sums<Width>& sums) {
  const u32 row = at.row + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4, column = at.column + threadIdx.x % 4 * 2;
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
    for (int j = 0; j < Width / 8; ++j) {
      c.matrix(at.matrix).put_fragment<SWAP>(row + 64 * slab, column + 8 * j, &sums[slab][4 * j]);
    }
  }
}

#if STAGED
// A warpgroup's sums, rounded to 16 bits, and cut into chunks: 64 rows of D by up to 64 columns. In shared memory a
// chunk lies as it does in C, so that it leaves in long runs: L2 takes the fragments' 16 bytes four times as slowly.
template <int Width>
class Chunks {
 public:
  static constexpr int kColumns = Width >= 64 ? 64 : Width >= 32 ? 32 : 16;
  static constexpr int kPerSlab = ceil_div(Width, kColumns), kCount = kSlabs * kPerSlab;
  static constexpr int kBytes = 64 * kColumns * 2;
  static_assert(Width >= 16 && sizeof(OUT) == 2, "stmatrix moves 16x16 values of 16 bits");

  __device__ __forceinline__ void take(Origin at, const Sums<Width>& sums) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
      for (int i = 0; i < Width / 4; ++i) pairs_[slab][i] = pack2<OUT>(sums[slab][2 * i], sums[slab][2 * i + 1]);
    }
    at_ = at;
  }

  // In a loop the compiler would index by `chunk`, and so move the registers to local memory.
  template <int Chunk = 0>
  __device__ __forceinline__ void fill(u32 buffer, int chunk) const {
    if (Chunk == kCount - 1 || chunk == Chunk) {
      const u32* pairs = &pairs_[Chunk / kPerSlab][first_column(Chunk) / 4];
      const u32 lane = threadIdx.x % 32, row = threadIdx.x % 128 / 32 * 16 + lane / 8 % 2 * 8, column = lane / 16 * 8;
      const u32 line = (SWAP ? column : row) + lane % 8;
      const u32 offset = swizzled<kLineBytes>(line * kLineBytes + 2 * (SWAP ? row : column));
#pragma unroll
      for (int i = 0; i < kColumns / 16; ++i, pairs += 4) {
        stmatrix<SWAP>(buffer + (SWAP ? offset + 16 * 128 * i : offset ^ 32 * i), pairs[0], pairs[1], pairs[2],
                       pairs[3]);
      }
    } else if constexpr (Chunk < kCount - 1) {
      fill<Chunk + 1>(buffer, chunk);
    }
  }

  __device__ __forceinline__ void drain(const Destination& to, u32 buffer, int chunk, int consumer) const {
    if constexpr (BY_TMA) fence_async_proxy();
    barrier_sync(kStaging + consumer, 128);
    if constexpr (!BY_TMA) {
      drain_by_threads(to.c, buffer, chunk);
    } else if (leads()) {
      const uint2 at = corner(chunk);
      if (at.y < to.c.m && at.x < to.c.n) tma_store(to.map, buffer, at.x, at.y, at_.matrix);
      tma_store_commit();
    }
  }

  // Until all but the last Pending chunks have left shared memory. The other threads learn of it at a barrier.
  template <int Pending>
  static __device__ __forceinline__ void wait() {
    if (BY_TMA && leads()) tma_store_wait<Pending>();
  }

 private:
  static constexpr int kLineBytes = SWAP ? 128 : 2 * kColumns;

  static __device__ bool leads() { return threadIdx.x % 128 == 0; }

  // A slab's last chunk ends with the slab, and may repeat columns of the one before.
  static __device__ constexpr int first_column(u32 chunk) {
    return chunk % kPerSlab == kPerSlab - 1 ? Width - kColumns : chunk % kPerSlab * kColumns;
  }

  // In C: x is the column and y the row.
  __device__ __forceinline__ uint2 corner(u32 chunk) const {
    const u32 row = at_.row + chunk / kPerSlab * 64, column = at_.column + first_column(chunk);
    return SWAP ? uint2{row, column} : uint2{column, row};
  }

  // For rows at any alignment. A thread takes two neighbours from every few lines.
  __device__ __forceinline__ void drain_by_threads(const Output& output, u32 buffer, int chunk) const {
    constexpr int kAcross = kLineBytes / 4, kDown = 128 / kAcross, kRounds = kBytes / 512;
    const uint2 at = corner(chunk);
    const u32 thread = threadIdx.x % 128, row = at.y + thread / kAcross, column = at.x + thread % kAcross * 2;
    if (row >= output.m || column >= output.n) return;
    const bool both = column + 1 < output.n, aligned = both && output.ld % 2 == 0;
    const u32 rounds = min((output.m - row + kDown - 1) / kDown, kRounds);
    OUT* to = output.matrix(at_.matrix).data + u64(row) * output.ld + column;
#pragma unroll 8
    for (u32 i = 0; i < kRounds; ++i, to += u64(kDown) * output.ld) {
      const u32 address = buffer + swizzled<kLineBytes>(4 * thread + 512 * i);
      const u32 pair = *static_cast<const u32*>(__cvta_shared_to_generic(address));
      if (i < rounds && aligned) *reinterpret_cast<u32*>(to) = pair;
      if (i < rounds && !aligned) to[0].bits = pair;
      if (i < rounds && !aligned && both) to[1].bits = pair >> 16;
    }
  }

  Origin at_;
  u32 pairs_[kSlabs][Width / 4];
};

// For a block with a single tile. Its ring has room for every chunk, so that none waits for another.
template <int Width>
__device__ __forceinline__ void store_through_ring(const Destination& to, Origin at, const Sums<Width>& sums, u32 free,
                                                   int consumer) {
  Chunks<Width> chunks;
  chunks.take(at, sums);
  const u32 buffers = free + consumer * chunks.kCount * chunks.kBytes;
  barrier_sync(kProductsEnded, kConsumerThreads);
#pragma unroll(BY_TMA ? Chunks<Width>::kCount : 1)
  for (int chunk = 0; chunk < chunks.kCount; ++chunk) {
    chunks.fill(buffers + chunk * chunks.kBytes, chunk);
    chunks.drain(to, buffers + chunk * chunks.kBytes, chunk, consumer);
  }
  Chunks<Width>::template wait<0>();
}

// For a persistent block. It holds a finished tile and writes it a chunk at a time through two buffers of its own,
// which can be done between the products of the next tile, so that the tensor cores never wait.
class StagedStore {
 public:
  using Tile = Chunks<TILE_N>;

  __device__ StagedStore(const Destination& to, SharedLayout shared, int consumer)
      : to_(to), consumer_(consumer), buffers_(shared.epilogue() + consumer * 2 * Tile::kBytes) {}

  __device__ __forceinline__ void take(Origin at, const Sums<TILE_N>& sums) { tile_.take(at, sums), next_ = 0; }
  __device__ bool pending() const { return next_ < Tile::kCount; }

  __device__ __forceinline__ void write_chunk() {
    const u32 buffer = buffers_ + turn_;
    Tile::wait<1>();
    if constexpr (BY_TMA) barrier_sync(kStaging + consumer_, 128);
    tile_.fill(buffer, next_);
    tile_.drain(to_, buffer, next_, consumer_);
    ++next_, turn_ ^= Tile::kBytes;
  }

  // Shared memory must outlive the copies from it.
  __device__ void finish() const { Tile::wait<0>(); }

 private:
  const Destination& to_;
  const int consumer_;
  const u32 buffers_;
  u32 turn_ = 0;
  int next_ = Tile::kCount;
  Tile tile_;
};
#endif
