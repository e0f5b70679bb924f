// Guarded stores to C, or to one slice's partial sums, at any alignment. OUT is the type of either.
#pragma once
#include "types.cuh"

template <class To, class From>
__device__ __forceinline__ To convert(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else {
    return from_float<To>(x);
  }
}

template <class Element, int Count>
struct alignas(sizeof(Element) * Count) Vector {
  Element at[Count];
};

struct Output {
  OUT* data;
  u32 m, n, ld;

  __device__ __forceinline__ Output matrix(u64 index) const { return {data + index * m * ld, m, n, ld}; }

  template <class Sum>
  __device__ __forceinline__ void put(u32 row, u32 column, Sum x) const {
    if (row < m && column < n) data[u64(row) * ld + column] = convert<OUT>(x);
  }

  // Neighbours in a row, from a column that is a multiple of their count.
  template <class Sum, int Count>
  __device__ __forceinline__ void put(u32 row, u32 column, const Sum (&x)[Count]) const {
    if (row >= m) return;
    OUT* to = data + u64(row) * ld + column;
    Vector<OUT, Count> values;
#pragma unroll
    for (int i = 0; i < Count; ++i) values.at[i] = convert<OUT>(x[i]);
    if (ld % Count == 0 && column + Count <= n) {
      *reinterpret_cast<Vector<OUT, Count>*>(to) = values;
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        if (column + i < n) to[i] = values.at[i];
      }
    }
  }

  // One lane's four sums of a 16x8 tensor-core tile. `row` and `column` are those of d[0].
  template <bool Transposed = false, class Sum>
  __device__ __forceinline__ void put_fragment(u32 row, u32 column, const Sum* d) const {
    if constexpr (Transposed) {
#pragma unroll
      for (int i = 0; i < 4; ++i) put(column + i % 2, row + i / 2 * 8, d[i]);
    } else {
      put(row, column, {d[0], d[1]});
      put(row + 8, column, {d[2], d[3]});
    }
  }
};
