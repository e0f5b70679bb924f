// The ways from the Hopper kernel's accumulators to C: straight from the registers, or through shared memory.
#pragma once
#include "hopper_vectors.cuh"

// A thread's part of its warpgroup's slabs, Width columns of each.
template <int Width>
using Accumulators = float[kSlabs][Width / 2];

struct Destination {
  Output c;
  const TensorMap& map;  // of C, if its rows are aligned: BY_TMA

  __device__ __forceinline__ Output of(Origin at) const {
    return GROUPED ? c.group(at.matrix, at.end) : c.matrix(at.matrix);
  }
};

// Two interleaved rows or columns of D make one column of C.
constexpr int kRowsPerOutput = kInterleaved && SWAP ? 2 : 1, kColumnsPerOutput = kInterleaved && !SWAP ? 2 : 1;

// The row (y) and column (x) of a thread's first accumulator, in C or if SWAP in C transposed.
__device__ __forceinline__ uint2 first_output(Origin at) {
  const u32 row = (at.row + threadIdx.x % 128 / 32 * 16) / kRowsPerOutput + threadIdx.x % 32 / 4;
  return {at.column / kColumnsPerOutput + threadIdx.x % 4 * 2, row};
}

// A consumer's part of C, for Width columns of D.
template <int Width>
struct PartOfC {
  static constexpr int kDown = 64 * kSlabs / kRowsPerOutput, kAcross = Width / kColumnsPerOutput;
  static constexpr int kRows = SWAP ? kAcross : kDown, kColumns = SWAP ? kDown : kAcross;
  using Vectors = EpilogueVectors<kRows, kColumns>;
};

// Starts the loads that the epilogue of a tile will need.
template <int Width>
__device__ __forceinline__ void start_epilogue(const Destination& to, Origin at, SharedLayout shared, int consumer) {
  using Part = PartOfC<Width>;
  const Epilogue tile = to.of(at).epilogue.at(at.in_a(), at.in_b() >> kInterleaved);
#if STAGED
  typename Part::Vectors(shared, consumer).fetch(tile);
#else
  if constexpr (kFused) tile.prefetch<Part::kRows, Part::kColumns>(threadIdx.x % 128);
#endif
}

template <int Width>
__device__ __forceinline__ void store_directly(const Destination& to, Origin at, const Accumulators<Width>& accum) {
  const uint2 first = first_output(at);
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
    for (int j = 0; j < Width / 8 / kColumnsPerOutput; ++j) {
      to.of(at).put_fragment<SWAP>(first.y + 64 / kRowsPerOutput * slab, first.x + 8 * j,
                                   &accum[slab][4 * kColumnsPerOutput * j]);
    }
  }
}

#if STAGED
// A warpgroup's results, rounded to 16 bits, and cut into chunks: 64 rows of D by up to 64 columns. In shared memory a
// chunk lies as it does in C, so that it leaves in long runs: L2 takes the fragments' 16 bytes four times as slowly.
template <int AccumulatorWidth>
class Chunks {
 public:
  static constexpr int kWidth = AccumulatorWidth / kColumnsPerOutput;
  static constexpr int kColumns = kWidth >= 64 ? 64 : kWidth >= 32 ? 32 : 16;
  static constexpr int kPerSlab = ceil_div(kWidth, kColumns), kCount = kSlabs * kPerSlab;
  static constexpr int kBytes = 64 * kColumns * 2, kLineBytes = SWAP ? 128 : 2 * kColumns;
  static_assert(kWidth >= 16 && kRowsPerOutput == 1 && sizeof(OUT) == 2, "stmatrix moves 16x16 values of 16 bits");

  // Loads one of kCount parts of the residual into the registers that the results will replace. That is done before
  // or during the main loop, so nothing waits for it.
  template <int Part = 0>
  __device__ __forceinline__ void fetch_residual(const Destination& to, Origin at, int part) {
    if (Part == kCount - 1 || part == Part) {
      constexpr int kPairs = kSlabs * kWidth / 4;
      const Epilogue own = of_thread(to.of(at).epilogue, at);
#pragma unroll
      for (int index = Part * kPairs / kCount; index < (Part + 1) * kPairs / kCount; ++index) {
        const int slab = index / (kWidth / 4), i = index % (kWidth / 4);
        const int2 place = offset_in_c(slab, i, 0);
        pairs_[slab][i] = own.residual_pair<SWAP, BY_TMA>(place.y, place.x);
      }
    } else if constexpr (Part < kCount - 1) {
      fetch_residual<Part + 1>(to, at, part);
    }
  }

  // Where C's rows are aligned, a chunk of the residual can come through a buffer instead, so that the main loop
  // never waits for it.
  static __device__ __forceinline__ void copy_residual(const Destination& to, Origin at, u32 buffer, int chunk) {
    const Output c = to.of(at);
    for_each_vector(c, corner(at, chunk), buffer, [&](u32 address, u64 element, bool inside) {
      cp_async(address, c.epilogue.residual + element, inside ? 16 : 0);
    });
  }

  __device__ __forceinline__ void read_residual(u32 buffer, int chunk) {
    for_each_square(buffer, chunk,
                    [](u32 address, u32* pairs) { ldmatrix<SWAP>(*reinterpret_cast<u32(*)[4]>(pairs), address); });
  }

  __device__ __forceinline__ void take(Origin at, const Accumulators<AccumulatorWidth>& accum, SharedLayout shared,
                                       int consumer) {
    const Epilogue own = of_thread(typename PartOfC<AccumulatorWidth>::Vectors(shared, consumer).arrived(), {});
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
      for (int i = 0; i < kWidth / 4; ++i) {
        const float* d = &accum[slab][i / 2 * 4 * kColumnsPerOutput + i % 2 * 2];
        float2 pair{d[0], d[1]};
        if constexpr (kFused) {
          const int2 first = offset_in_c(slab, i, 0), second = offset_in_c(slab, i, 1);
          pair.x = own.activated<true>(first.y, first.x, d[0], d[4 * kInterleaved]);
          pair.y = own.activated<true>(second.y, second.x, d[1], d[4 * kInterleaved + 1]);
        }
        if constexpr (RESIDUAL) {
          const float2 residual = unpack2<OUT>(pairs_[slab][i]);
          pair = {with_residual(pair.x, residual.x), with_residual(pair.y, residual.y)};
        }
        pairs_[slab][i] = pack2<OUT>(pair.x, pair.y);
      }
    }
    at_ = at;
  }

  __device__ __forceinline__ void fill(u32 buffer, int chunk) {
    for_each_square(buffer, chunk, [](u32 address, const u32* pairs) {
      stmatrix<SWAP>(address, pairs[0], pairs[1], pairs[2], pairs[3]);
    });
  }

  __device__ __forceinline__ void drain(const Destination& to, u32 buffer, int chunk, int consumer) const {
    if constexpr (BY_TMA) fence_async_proxy();
    barrier_sync(kStaging + consumer, 128);
    const uint2 at = corner(at_, chunk);
    // TMA clips at the edges of C, but knows nothing of a group's end.
    const bool by_tma = BY_TMA && (!GROUPED || at.y + (SWAP ? kColumns : 64) <= at_.end);
    const Output c = to.of(at_);
    if constexpr (!BY_TMA) {
      drain_unaligned(c, buffer, chunk);
    } else if (!by_tma) {
      for_each_vector(c, at, buffer, [&](u32 address, u64 element, bool inside) {
        if (inside) *reinterpret_cast<uint4*>(c.data + element) = load_shared(address);
      });
    }
    if (BY_TMA && leads()) {
      if (by_tma && at.y < to.c.m && at.x < to.c.n) tma_store(to.map, buffer, at.x, at.y, at_.matrix_of_a());
      tma_store_commit();
    }
  }

  // In C: x is the column and y the row.
  static __device__ __forceinline__ uint2 corner(Origin at, u32 chunk) {
    const u32 row = at.row + chunk / kPerSlab * 64, column = at.column / kColumnsPerOutput + first_column(chunk);
    return SWAP ? uint2{row, column} : uint2{column, row};
  }

  __device__ bool has_rows(int chunk) const { return corner(at_, chunk).y < at_.end; }  // of its group

  // Until all but the last Pending chunks have left shared memory. The other threads learn of it at a barrier.
  template <int Pending>
  static __device__ __forceinline__ void wait() {
    if (BY_TMA && leads()) tma_store_wait<Pending>();
  }

 private:
  static __device__ bool leads() { return threadIdx.x % 128 == 0; }

  static __device__ __forceinline__ Epilogue of_thread(const Epilogue& epilogue, Origin at) {
    const uint2 first = first_output(at);
    return SWAP ? epilogue.at(first.x, first.y) : epilogue.at(first.y, first.x);
  }

  // Each 16x16 of a chunk: this lane's address for stmatrix or ldmatrix, and its four registers.
  // In a loop the compiler would index by `chunk`, and so move the registers to local memory.
  template <int Chunk = 0, class Move>
  __device__ __forceinline__ void for_each_square(u32 buffer, int chunk, Move move) {
    if (Chunk == kCount - 1 || chunk == Chunk) {
      u32* pairs = &pairs_[Chunk / kPerSlab][first_column(Chunk) / 4];
      const u32 lane = threadIdx.x % 32, row = threadIdx.x % 128 / 32 * 16 + lane / 8 % 2 * 8, column = lane / 16 * 8;
      const u32 line = (SWAP ? column : row) + lane % 8;
      const u32 offset = swizzled<kLineBytes>(line * kLineBytes + 2 * (SWAP ? row : column));
#pragma unroll
      for (int i = 0; i < kColumns / 16; ++i)
        move(buffer + (SWAP ? offset + 16 * 128 * i : offset ^ 32 * i), pairs + 4 * i);
    } else if constexpr (Chunk < kCount - 1) {
      for_each_square<Chunk + 1>(buffer, chunk, move);
    }
  }

  // This thread's 16-byte pieces of a chunk whose corner in C is `at`: their addresses, and their elements of C.
  template <class Move>
  static __device__ __forceinline__ void for_each_vector(const Output& c, uint2 at, u32 buffer, Move move) {
    constexpr int kAcross = kLineBytes / 16, kDown = 128 / kAcross;
    const u32 thread = threadIdx.x % 128, column = at.x + thread % kAcross * 8;
#pragma unroll 1
    for (u32 i = 0, row = at.y + thread / kAcross; i < kBytes; i += 128 * 16, row += kDown) {
      move(buffer + swizzled<kLineBytes>(16 * thread + i), u64(row) * c.ld + column, row < c.m && column < c.n);
    }
  }

  // From the thread's first element to one of a pair's two: x is the column and y the row.
  static __device__ int2 offset_in_c(int slab, int pair, int which) {
    const int down = 64 * slab + pair % 2 * 8, across = pair / 2 * 8 + which;
    return SWAP ? int2{down, across} : int2{across, down};
  }

  // A slab's last chunk ends with the slab, and may repeat columns of the one before.
  static __device__ constexpr int first_column(u32 chunk) {
    return chunk % kPerSlab == kPerSlab - 1 ? kWidth - kColumns : chunk % kPerSlab * kColumns;
  }

  // For rows at any alignment. A thread takes two neighbours from every few lines.
  __device__ __forceinline__ void drain_unaligned(const Output& output, u32 buffer, int chunk) const {
    constexpr int kAcross = kLineBytes / 4, kDown = 128 / kAcross, kRounds = kBytes / 512;
    const uint2 at = corner(at_, chunk);
    const u32 thread = threadIdx.x % 128, row = at.y + thread / kAcross, column = at.x + thread % kAcross * 2;
    if (row >= output.m || column >= output.n) return;
    const bool both = column + 1 < output.n, aligned = both && output.ld % 2 == 0;
    const u32 rounds = min((output.m - row + kDown - 1) / kDown, kRounds);
    OUT* to = output.data + u64(row) * output.ld + column;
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
  u32 pairs_[kSlabs][kWidth / 4];
};
#endif

#if STAGED && PERSISTENT
// For a persistent block. It holds a finished tile and writes it a chunk at a time through two buffers of its own,
// which can be done between the products of the next tile, so that the tensor cores never wait. After that, the same
// registers take the next tile's residual.
class StagedStore {
 public:
  using Tile = Chunks<TILE_N>;

  __device__ StagedStore(const Destination& to, SharedLayout shared, int consumer)
      : to_(to), shared_(shared), consumer_(consumer), buffers_(shared.epilogue() + consumer * 2 * Tile::kBytes) {}

  // A small part of what has to be done before the tile at `at` can be taken, if it will be.
  __device__ __forceinline__ void prepare(Origin at, bool will_take) {
    if (DEFERRED && pending()) {
      write_chunk();
    } else if (RESIDUAL && will_take && next_ < kLastStep) {
      advance_residual(at);
    }
  }

  __device__ __forceinline__ void take(Origin at, const Accumulators<TILE_N>& accum) {
#pragma unroll 1
    while (RESIDUAL && next_ < kLastStep) advance_residual(at);
    tile_.take(at, accum, shared_, consumer_), next_ = 0;
  }

  __device__ __forceinline__ void flush() {
#pragma unroll 1
    while (pending()) write_chunk();
  }

  // Shared memory must outlive the copies from it.
  __device__ void finish() const { Tile::wait<0>(); }

 private:
  static constexpr int kLastStep = 2 * Tile::kCount + 2 * BY_TMA;

  __device__ bool pending() const { return next_ < Tile::kCount; }

  // A chunk is read from its buffer two steps after its copy began.
  __device__ __forceinline__ void advance_residual(Origin at) {
    const int part = next_++ - Tile::kCount;
    if constexpr (!BY_TMA) return tile_.fetch_residual(to_, at, part);
    const u32 buffer = buffers_ + part % 2 * Tile::kBytes;
    if (part >= 2) {
      cp_async_wait<1>();
      barrier_sync(kStaging + consumer_, 128);
      tile_.read_residual(buffer, part - 2);
    }
    if (part < Tile::kCount) {
      Tile::wait<0>();
      barrier_sync(kStaging + consumer_, 128);
      Tile::copy_residual(to_, at, buffer, part);
    }
    cp_async_commit();
  }

  __device__ __forceinline__ void write_chunk() {
    if (GROUPED && !tile_.has_rows(next_)) return void(++next_);
    const u32 buffer = buffers_ + turn_;
    Tile::wait<1>();
    if constexpr (BY_TMA) barrier_sync(kStaging + consumer_, 128);
    tile_.fill(buffer, next_);
    tile_.drain(to_, buffer, next_, consumer_);
    ++next_, turn_ ^= Tile::kBytes;
  }

  const Destination& to_;
  const SharedLayout shared_;
  const int consumer_;
  const u32 buffers_;
  u32 turn_ = 0;
  int next_ = Tile::kCount;  // counts the chunks written, and then the steps that fetch the residual
  Tile tile_;
};
#endif
