// Stores a fragment of accumulators in the output, without shared memory.
// Macro: ALIGNED (every row of Q, K, V and the output starts at a multiple of 16 bytes).
#pragma once
#include "softmax.cuh"

// Lane t of four gets register t of each of them.
__device__ __forceinline__ void transpose_quad(u32 (&r)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = threadIdx.x & bit;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      const u32 got = __shfl_xor_sync(ALL_LANES, upper ? r[i] : r[i + bit], bit);
      r[i] = upper ? got : r[i];
      r[i + bit] = upper ? r[i + bit] : got;
    }
  }
}

// Stores one of a thread's two rows, times `factor`. The whole warp takes part.
template <int N>
__device__ __forceinline__ void store_row(const Problem& p, const Sequence& sequence, Query query,
                                          const float (&accum)[N], int row, float factor, int first_column = 0) {
  T* const to = p.out + p.q_row(sequence, query) * p.v_dim + first_column;
  const int columns = query.position < sequence.q_len ? min(p.v_dim - first_column, 2 * N) : 0,
            quad_lane = threadIdx.x % 4;
  if constexpr (ALIGNED) {  // 16 bytes a lane, so that every sector is written whole
#pragma unroll
    for (int first = 0; first < N; first += 16) {
      u32 r[4] = {};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int i = first + 4 * j + 2 * row;
        if (i < N) r[j] = pack2<T>(accum[i] * factor, accum[i + 1] * factor);
      }
      transpose_quad(r);
      const int column = 2 * first + 8 * quad_lane;
      if (column < columns) *reinterpret_cast<uint4*>(to + column) = {r[0], r[1], r[2], r[3]};
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int column = column_of(i) + 2 * quad_lane;
      if (row_of(i) == row && column < columns) to[column] = from_float<T>(accum[i] * factor);
    }
  }
}
