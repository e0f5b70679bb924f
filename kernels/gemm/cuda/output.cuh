// Guarded stores of accumulators at any alignment: through the epilogue to C, or with TWO_PASS as they are to the
// partial sums that `reduce_split_k` finishes. OUT is the type of either.
#pragma once
#include "epilogue.cuh"

// Whether the GEMM kernel itself has anything to apply, and whether it pairs the two halves of B's columns.
constexpr bool kFused = !TWO_PASS && (kScale == Scale::tensor || kScale == Scale::row || BIAS || RESIDUAL ||
                                      kActivation != Activation::none);
constexpr bool kInterleaved = kFused && kGated;

template <class Element, int Count>
struct alignas(sizeof(Element) * Count) Vector {
  Element at[Count];
};

struct Output {
  OUT* data;
  u32 m, n, ld;
  Epilogue epilogue;

  static __device__ __forceinline__ Output of(OUT* data, u32 m, u32 n, u32 ld, EPILOGUE_PARAMETERS) {
    return {data, m, n, ld, {EPILOGUE_ARGUMENTS, int(m), int(n), n, ld}};
  }

  __device__ __forceinline__ Output matrix(u64 index) const {
    return {data + index * m * ld, m, n, ld, epilogue.matrix(index)};
  }

  // Rows keep their numbers, and those of later groups are left out.
  __device__ __forceinline__ Output group(u32 index, u32 end_row) const {
    return {data, end_row, n, ld, epilogue.group(index, end_row)};
  }

  // `up` is as for Epilogue::activated.
  template <class Accumulator>
  __device__ __forceinline__ void put(u32 row, u32 column, Accumulator x, Accumulator up = 0) const {
    if (row < m && column < n) data[u64(row) * ld + column] = rounded(row, column, 0, x, up);
  }

  // Neighbours in a row, from a column that is a multiple of their count.
  template <class Accumulator, int Count>
  __device__ __forceinline__ void put(u32 row, u32 column, const Accumulator (&x)[Count],
                                      const Accumulator* up = nullptr) const {
    if (row >= m) return;
    OUT* to = data + u64(row) * ld + column;
    Vector<OUT, Count> values;
#pragma unroll
    for (int i = 0; i < Count; ++i) values.at[i] = rounded(row, column, i, x[i], kInterleaved ? up[i] : 0);
    if (ld % Count == 0 && column + Count <= n) {
      *reinterpret_cast<Vector<OUT, Count>*>(to) = values;
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        if (column + i < n) to[i] = values.at[i];
      }
    }
  }

  // One lane's four accumulators of a 16x8 tensor-core tile. `row` and `column` are those of d[0].
  // With kInterleaved the next tile holds the up half, or if Transposed this tile's lower eight rows do.
  template <bool Transposed = false, class Accumulator>
  __device__ __forceinline__ void put_fragment(u32 row, u32 column, const Accumulator* d) const {
    if constexpr (Transposed && kInterleaved) {
      put(column, row, d[0], d[2]);
      put(column + 1, row, d[1], d[3]);
    } else if constexpr (Transposed) {
#pragma unroll
      for (int i = 0; i < 4; ++i) put(column + i % 2, row + i / 2 * 8, d[i]);
    } else {
      put(row, column, {d[0], d[1]}, d + 4);
      put(row + 8, column, {d[2], d[3]}, d + 6);
    }
  }

 private:
  template <class Accumulator>
  __device__ __forceinline__ OUT rounded(u32 row, u32 column, int further, Accumulator x, Accumulator up) const {
    if constexpr (kFused) x = epilogue.at(row, column).finished(0, further, x, up);
    return convert<OUT>(x);
  }
};
