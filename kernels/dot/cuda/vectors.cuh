// Elements of DTYPE, loaded VECTOR at a time, and the shuffle, which CUDA and HIP spell differently.
#pragma once
#include "reals.cuh"

#if DTYPE == F64
using Bits = unsigned long long;
#else
using Bits = unsigned;
#endif

using Vector = WordOf<VECTOR * sizeof(Element)>;

__device__ Real lane_of(Vector vector, int lane) {
  struct Lanes {
    Element at[VECTOR];
  };
  return widen(bits_as<Lanes>(vector).at[lane]);
}

__device__ Real shuffle_down(Real value, int distance) {
#ifdef __HIP__
  return __shfl_down(value, distance);
#else
  return __shfl_down_sync(~0u, value, distance);
#endif
}
