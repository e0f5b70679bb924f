// How a block of the Hopper kernel that has a single tile writes it: through the ring, which has room for every chunk,
// so that none waits for another.
#pragma once
#include "hopper_epilogue.cuh"

// A lone consumer's tile is small, and leaves shared memory sooner by its own stores than by TMA.
constexpr bool kStoresByThreads = BY_TMA && !PERSISTENT && CONSUMERS == 1;

#if STAGED
template <int Width>
class RingStore {
 public:
  using Tile = Chunks<Width>;

  // Finds this thread's places in C while the first loads are under way.
  __device__ __forceinline__ RingStore(const Destination& to, Origin at) : to_(to) {
    const Output c = to.of(at);
#pragma unroll
    for (int chunk = 0; chunk < kStoresByThreads * Tile::kCount; ++chunk) {
      const uint2 corner = Tile::corner(at, chunk);
      const u32 row = corner.y + threadIdx.x / kAcross, column = corner.x + threadIdx.x % kAcross * 8;
      firsts_[chunk] = c.data + u64(row) * c.ld + column;
      rows_[chunk] = column < c.n && row < c.m ? c.m - row : 0;
      asm volatile("" : "+l"(firsts_[chunk]), "+r"(rows_[chunk]));
    }
  }

  __device__ __forceinline__ void store(Tile& tile, u32 free, int consumer) const {
    const u32 buffers = free + consumer * Tile::kCount * Tile::kBytes;
    barrier_sync(kProductsEnded, kConsumerThreads);
#pragma unroll(BY_TMA ? Tile::kCount : 1)
    for (int chunk = 0; chunk < Tile::kCount; ++chunk) {
      tile.fill(buffers + chunk * Tile::kBytes, chunk);
      if constexpr (kStoresByThreads) {
        store_vectors(buffers + chunk * Tile::kBytes, chunk);
      } else {
        tile.drain(to_, buffers + chunk * Tile::kBytes, chunk, consumer);
      }
    }
    if constexpr (!kStoresByThreads) Tile::template wait<0>();
  }

 private:
  static constexpr int kAcross = Tile::kLineBytes / 16, kDown = 128 / kAcross, kVectors = Tile::kBytes / (128 * 16);

  __device__ __forceinline__ void store_vectors(u32 buffer, int chunk) const {
    barrier_sync(kStaging, 128);
    uint4 vectors[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      vectors[i] = load_shared(buffer + swizzled<Tile::kLineBytes>(16 * threadIdx.x) + 128 * 16 * i);
    }
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      uint4* const place = reinterpret_cast<uint4*>(firsts_[chunk] + u64(i * kDown) * to_.c.ld);
      __builtin_assume(__isGlobal(place));
      if (i * kDown < rows_[chunk]) *place = vectors[i];
    }
  }

  const Destination& to_;
  OUT* firsts_[Tile::kCount];
  u32 rows_[Tile::kCount];  // of C, from the first on
};
#endif
