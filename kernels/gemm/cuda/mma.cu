// C = A * B on mma.sync, for sm_80 and later: f16, bf16, f64, and f32 data as tf32 or (AS_F16) as f16.
//
// A block makes one tile of TILE_M x TILE_N, and each of its WARPS_M x WARPS_N warps a rectangle of that. All threads
// copy 128 bytes of k a step, by cp.async, into a ring of STAGES swizzled stages. blockIdx.y is the split of k.
#include "mma.cuh"
#include "repack.cuh"
#include "split_k.cuh"
#include "tiling.cuh"

constexpr int kThreads = 32 * WARPS_M * WARPS_N;
constexpr int kLine = 128 / sizeof(ELEMENT);  // elements in a line of shared memory, and k in a step
constexpr int kChunk = 16 / sizeof(ELEMENT);
constexpr int kStageBytes = (TILE_M + TILE_N) * 128;
constexpr int kDepth = sizeof(ELEMENT) == 2 || AS_F16 ? 16 : 8;  // k of one mma
constexpr int kWarpM = TILE_M / WARPS_M, kWarpN = TILE_N / WARPS_N;
static_assert(kWarpM % 16 == 0 && kWarpN % 16 == 0, "fragments are loaded 16 rows at a time");

// What a lane holds of an operand, and of the result.
template <class Element>
struct Registers {
  using Word = u32;
  using Accumulator = float;
};
template <>
struct Registers<f64> {
  using Word = double;
  using Accumulator = double;
};
using Word = Registers<ELEMENT>::Word;
using Accumulator = Registers<ELEMENT>::Accumulator;

// Rows of A or columns of B, by one step of k: Rows lines of 128 bytes. A line runs along k, or if Transposed across
// the rows, and then kLine lines make a strip.
template <int Rows, bool Transposed>
struct Operand {
  static constexpr bool kByMatrix =
      sizeof(ELEMENT) == 2 || (sizeof(ELEMENT) == 4 && !Transposed);  // ldmatrix can read it
  static_assert(!Transposed || Rows % kLine == 0, "a transposed tile is whole strips");

  const ELEMENT* matrix;
  u32 ld, rows, k, first_row;

  // ldmatrix reads 16 bytes from each of 8 lines at once; plain loads read 32 bytes from each of 4.
  static __device__ __forceinline__ u32 offset(u32 line, u32 element) {
    return line * 128 + (element * u32(sizeof(ELEMENT)) ^ (kByMatrix ? line % 8 * 16 : line % 4 * 32));
  }

  static __device__ __forceinline__ u32 offset_of(u32 row, u32 depth) {
    return Transposed ? offset(row / kLine * kLine + depth, row % kLine) : offset(row, depth);
  }

  template <bool Guarded>
  __device__ __forceinline__ void copy_lines(u32 to, u32 first_k) const {
    constexpr int kLinesAtOnce = kThreads / 8;
    const u32 line = threadIdx.x / 8, element = threadIdx.x % 8 * kChunk;
    const u32 outer = Transposed ? first_k + line % kLine : first_row + line;
    const u32 inner = (Transposed ? first_row + line / kLine * kLine : first_k) + element;
    const ELEMENT* from = matrix + u64(outer) * ld + inner;
#pragma unroll
    for (u32 more = 0; more < Rows; more += kLinesAtOnce) {
      if (more + kLinesAtOnce > Rows && line + more >= Rows) break;
      const u32 down = Transposed ? more % kLine : more, across = Transposed ? more / kLine * kLine : 0;
      int count = kChunk;
      if constexpr (Guarded) {
        const u32 length = Transposed ? rows : k;
        const bool inside = outer + down < (Transposed ? k : rows) && inner + across < length;
        count = inside ? min(length - inner - across, kChunk) : 0;
      }
      cp_async(to + offset(line, element) + more * 128, count ? from + u64(down) * ld + across : matrix,
               count * sizeof(ELEMENT));
    }
  }

  __device__ __forceinline__ void copy(u32 to, u32 first_k) const {
    if (first_row + Rows <= rows && first_k + kLine <= k) {
      copy_lines<false>(to, first_k);
    } else {
      copy_lines<true>(to, first_k);
    }
  }

  // 16 rows by 32 bytes of k (64 for f64), as four quarters. A wants them rows first, and B k first.
  template <bool RowsFirst>
  static __device__ __forceinline__ void read(Word (&words)[4], const char* tile, u32 row, u32 depth) {
    const u32 lane = threadIdx.x % 32;
    const auto lower = [](u32 quarter) { return RowsFirst ? quarter % 2 : quarter / 2; };
    const auto deeper = [](u32 quarter) { return RowsFirst ? quarter / 2 : quarter % 2; };
    if constexpr (kByMatrix) {
      row += lower(lane / 8) * 8 + (Transposed ? 0 : lane % 8);
      depth += deeper(lane / 8) * kChunk + (Transposed ? lane % 8 : 0);
      ldmatrix<Transposed>(words, shared_address(tile) + offset_of(row, depth));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = *reinterpret_cast<const Word*>(
            tile + offset_of(row + lower(i) * 8 + lane / 4, depth + deeper(i) * 4 + lane % 4));
      }
    }
  }

  template <bool RowsFirst, class Held>
  static __device__ __forceinline__ void fragment(Held (&words)[4], const char* tile, u32 row, u32 depth) {
    read<RowsFirst>(words, tile, row, depth);
    if constexpr (AS_F16) {  // pairs k with k + 8, which is as good as with k + 1 since both operands do it
      Held next[4];
      read<RowsFirst>(next, tile, row, depth + 8);
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = pack2<f16>(__uint_as_float(words[i]), __uint_as_float(next[i]));
    } else if constexpr (is_same<ELEMENT, f32>) {
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = to_tf32(__uint_as_float(words[i]));
    }
  }
};

using OperandA = Operand<TILE_M, TRANS_A>;
using OperandB = Operand<TILE_N, !TRANS_B>;

template <class Element, class Held, class Total>
__device__ __forceinline__ void multiply(Total (&d)[4], const Held (&a)[4], Held b0, Held b1) {
  if constexpr (is_same<Element, f64>) {
    mma_f64(d, a, b0, b1);
  } else if constexpr (sizeof(Element) == 2) {
    mma<Element>(d, a, b0, b1);
  } else if constexpr (AS_F16) {
    mma<f16>(d, a, b0, b1);
  } else {
    mma_tf32(d, a, b0, b1);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    gemm(const ELEMENT* a_data, const ELEMENT* b_data, u32 lda, u32 ldb, u32 k, OUT* c_data, u32 m, u32 n, u32 ldc,
         u32 tile_rows, u32 tile_columns, u32 batches, u32 band, int steps, int steps_per_part, const int* offsets,
         EPILOGUE_PARAMETERS) {
  extern __shared__ __align__(128) char memory[];
  wait_for_previous_launch();
  launch_dependents();
  const BlockTile<TILE_M, TILE_N> tile(m, tile_rows, tile_columns, batches, band, offsets);
  if (tile.empty()) return;
  const StepRange own = steps_of_part(blockIdx.y, steps_per_part, steps);
  const OperandA a{a_data + u64(tile.matrix_of_a) * (TRANS_A ? k : m) * lda, lda, m, k, tile.first_row};
  const OperandB b{b_data + u64(tile.matrix_of_b) * (TRANS_B ? n : k) * ldb, ldb, n, k, tile.first_column};
  const u32 warp_row = threadIdx.x / 32 / WARPS_N * kWarpM, warp_column = threadIdx.x / 32 % WARPS_N * kWarpN;
  const auto fetch = [&](int step) {
    if (step < own.count) {
      const u32 to = shared_address(memory) + u32(step) % STAGES * kStageBytes, first_k = u32(own.first + step) * kLine;
      a.copy(to, first_k);
      b.copy(to + TILE_M * 128, first_k);
    }
    cp_async_commit();
  };

#pragma unroll 1
  for (int step = 0; step < STAGES - 1; ++step) fetch(step);

  Accumulator accum[kWarpM / 16][kWarpN / 8][4] = {};
#pragma unroll 1
  for (int step = 0; step < own.count; ++step) {
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    const char* stage = memory + u32(step) % STAGES * kStageBytes;
#pragma unroll
    for (int depth = 0; depth < kLine; depth += kDepth) {
      Word b_words[kWarpN / 16][4];
#pragma unroll
      for (int j = 0; j < kWarpN / 16; ++j) {
        OperandB::fragment<false>(b_words[j], stage + TILE_M * 128, warp_column + 16 * j, depth);
      }
#pragma unroll
      for (int i = 0; i < kWarpM / 16; ++i) {
        Word a_words[4];
        OperandA::fragment<true>(a_words, stage, warp_row + 16 * i, depth);
#pragma unroll
        for (int j = 0; j < kWarpN / 8; ++j) {
          multiply<ELEMENT>(accum[i][j], a_words, b_words[j / 2][j % 2 * 2], b_words[j / 2][j % 2 * 2 + 1]);
        }
      }
      if (depth == 0) fetch(step + STAGES - 1);  // once the tensor cores have work
    }
  }

  const Output c = tile.output(Output::of(c_data, m, n, ldc, EPILOGUE_ARGUMENTS), batches);
  const u32 row = a.first_row + warp_row + threadIdx.x % 32 / 4,
            column = b.first_row + warp_column + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < kWarpM / 16; ++i) {
#pragma unroll
    for (int j = 0; j < kWarpN / 8; ++j) c.put_fragment(row + 16 * i, column + 8 * j, accum[i][j]);
  }
}
