// C = A * B by fused multiply-adds in REAL, which is f32 or f64, on any CUDA device and at any alignment.
// Operands of a narrower type DATA are widened as they are loaded, and FP8's block scales are applied then.
//
// A block makes one tile of TILE_M x TILE_N, and a thread THREAD_M x THREAD_N elements of it, in scattered squares of
// 4x4. Each step's TILE_K of both operands go through registers into one of two buffers, with k outermost, while the
// other buffer is multiplied. blockIdx.y is the split of k.
#include "split_k.cuh"
#include "tiling.cuh"

constexpr int kThreadsDown = TILE_M / THREAD_M, kThreadsAcross = TILE_N / THREAD_N;
constexpr int kThreads = kThreadsDown * kThreadsAcross;
static_assert(kThreadsDown % 4 == 0 && kThreadsAcross % 8 == 0, "a warp is 4x8 threads");

using Quad = Vector<REAL, 4>;

// Rows of A or columns of B. They are stored along k, or if Transposed across the rows.
template <int Rows, bool Transposed, bool IsB>
struct Operand {
  static constexpr int kQuadsPerLine = (Transposed ? Rows : TILE_K) / 4;
  static constexpr int kLinesAtOnce = kThreads / kQuadsPerLine;
  static constexpr int kLines = Transposed ? TILE_K : Rows;
  static constexpr int kLoads = ceil_div(kLines, kLinesAtOnce);
  static_assert(kThreads % kQuadsPerLine == 0, "the threads cover whole lines");
  using Buffer = Quad[TILE_K][Rows / 4 + 1];  // the padding spreads transposing stores over the banks

  const DATA* from;
  const float* scales;  // of blocks, for the matrix
  u32 ld, outer, inner, outer_end, inner_end;
  bool whole;  // every row of the tile exists, and is aligned
  Quad held[kLoads];

  static __device__ u32 line() { return threadIdx.x / kQuadsPerLine; }
  static __device__ u32 quad() { return threadIdx.x % kQuadsPerLine; }
  static __device__ bool takes_part() { return kLinesAtOnce <= kLines || line() < kLines; }

  __device__ __forceinline__ Operand(const DATA* data, const float* block_scales, u32 ld, u32 rows, u32 k, u32 batch,
                                     u32 first_row, u32 first_k)
      : ld(ld),
        outer((Transposed ? first_k : first_row) + line()),
        inner((Transposed ? first_row : first_k) + 4 * quad()),
        outer_end(Transposed ? k : rows),
        inner_end(Transposed ? rows : k),
        whole(ld % 4 == 0 && first_row + Rows <= rows) {
    from = data + (u64(batch) * outer_end + outer) * ld + inner;
    scales = block_scales + u64(batch) * blocks(k) * (IsB ? blocks(rows) : rows);
  }

  static __device__ u32 blocks(u32 length) { return (length + 127) / 128; }

  __device__ __forceinline__ REAL element(u32 down, u32 across) const {
    const REAL value = convert<REAL>(from[u64(down) * ld + across]);
    if constexpr (kScale != Scale::block) return value;
    const u32 row = Transposed ? inner + across : outer + down,
              block = (Transposed ? outer + down : inner + across) / 128;
    const u32 rows = Transposed ? inner_end : outer_end, k = Transposed ? outer_end : inner_end;
    return value * scales[IsB ? u64(row / 128) * blocks(k) + block : u64(block) * rows + row];
  }

  __device__ __forceinline__ void fetch(bool whole_step) {
    if (!takes_part()) return;
    if (whole && whole_step && kScale != Scale::block) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const auto stored = *reinterpret_cast<const Vector<DATA, 4>*>(from + u64(i * kLinesAtOnce) * ld);
#pragma unroll
        for (int j = 0; j < 4; ++j) held[i].at[j] = convert<REAL>(stored.at[j]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const bool inside = outer + i * kLinesAtOnce < outer_end && inner + j < inner_end;
          held[i].at[j] = inside ? element(i * kLinesAtOnce, j) : 0;
        }
      }
    }
    (Transposed ? outer : inner) += TILE_K;
    from += Transposed ? u64(TILE_K) * ld : TILE_K;
  }

  __device__ __forceinline__ void publish(Buffer& buffer) const {
    if (!takes_part()) return;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const u32 at = line() + i * kLinesAtOnce;
      if constexpr (Transposed) {
        buffer[at][quad()] = held[i];
      } else {
#pragma unroll
        for (int j = 0; j < 4; ++j) reinterpret_cast<REAL*>(buffer[4 * quad() + j])[at] = held[i].at[j];
      }
    }
  }
};

using OperandA = Operand<TILE_M, TRANS_A, false>;
using OperandB = Operand<TILE_N, !TRANS_B, true>;

struct Buffers {
  OperandA::Buffer a;
  OperandB::Buffer b;
};

// One k of a thread's rows and columns.
struct Fragments {
  Quad a[THREAD_M / 4], b[THREAD_N / 4];

  __device__ __forceinline__ void read(const Buffers& from, int depth, u32 down, u32 across) {
#pragma unroll
    for (int i = 0; i < THREAD_M / 4; ++i) a[i] = from.a[depth][down + i * kThreadsDown];
#pragma unroll
    for (int j = 0; j < THREAD_N / 4; ++j) b[j] = from.b[depth][across + j * kThreadsAcross];
  }

  // Back and forth along the rows, so that every multiply-add can reuse an operand of the one before.
  __device__ __forceinline__ void multiply(REAL (&accum)[THREAD_M][THREAD_N / 4][4]) const {
#pragma unroll
    for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
      for (int count = 0; count < THREAD_N; ++count) {
        const int j = i % 2 ? THREAD_N - 1 - count : count;
        accum[i][j / 4][j % 4] = fma(a[i / 4].at[i % 4], b[j / 4].at[j % 4], accum[i][j / 4][j % 4]);
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, MIN_BLOCKS)
    gemm(const DATA* __restrict__ a_data, const DATA* __restrict__ b_data, u32 lda, u32 ldb, u32 k, OUT* c_data, u32 m,
         u32 n, u32 ldc, u32 tile_rows, u32 tile_columns, u32 batches, u32 band, int steps, int steps_per_part,
         const int* offsets, EPILOGUE_PARAMETERS) {
  extern __shared__ Buffers buffers[];
  wait_for_previous_launch();
  launch_dependents();
  const BlockTile<TILE_M, TILE_N> tile(m, tile_rows, tile_columns, batches, band, offsets);
  if (tile.empty()) return;
  const StepRange own = steps_of_part(blockIdx.y, steps_per_part, steps);
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 down = warp / (kThreadsAcross / 8) * 4 + lane / 16 * 2 + lane % 2;
  const u32 across = warp % (kThreadsAcross / 8) * 8 + lane / 2 % 8;
  OperandA a(a_data, scale_a, lda, m, k, tile.matrix_of_a, tile.first_row, u32(own.first) * TILE_K);
  OperandB b(b_data, scale_b, ldb, n, k, tile.matrix_of_b, tile.first_column, u32(own.first) * TILE_K);
  const int whole_steps = int(k / TILE_K) - own.first;

  REAL accum[THREAD_M][THREAD_N / 4][4] = {};
  Fragments fragments[2];
  a.fetch(whole_steps > 0), b.fetch(whole_steps > 0);
  a.publish(buffers[0].a), b.publish(buffers[0].b);
  __syncthreads();
  fragments[0].read(buffers[0], 0, down, across);
#pragma unroll 1
  for (int step = 0; step < own.count; ++step) {
    // The last step fetches one too many, guarded, and never multiplies it.
    a.fetch(step + 1 < whole_steps), b.fetch(step + 1 < whole_steps);
#pragma unroll
    for (int depth = 0; depth < TILE_K; ++depth) {
      if (depth + 1 < TILE_K) {
        fragments[(depth + 1) % 2].read(buffers[step & 1], depth + 1, down, across);
      } else {
        Buffers& next = buffers[~step & 1];
        a.publish(next.a), b.publish(next.b);
        __syncthreads();
        fragments[0].read(next, 0, down, across);
      }
      fragments[depth % 2].multiply(accum);
    }
  }

  const Output c = tile.output(Output::of(c_data, m, n, ldc, EPILOGUE_ARGUMENTS), batches);
#pragma unroll
  for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
    for (int j = 0; j < THREAD_N / 4; ++j) {
      c.put(tile.first_row + (down + i / 4 * kThreadsDown) * 4 + i % 4,
            tile.first_column + (across + j * kThreadsAcross) * 4, accum[i][j]);
    }
  }
}
