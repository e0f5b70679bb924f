// Elements of DTYPE, loaded VECTOR at a time, and the few operations that CUDA and HIP spell differently.
#pragma once

#define F16 1
#define BF16 2
#define F32 3
#define F64 4

#if DTYPE == F64
using Real = double;
using Bits = unsigned long long;
#else
using Real = float;
using Bits = unsigned;
#endif

#if DTYPE == F16 || DTYPE == BF16
using Element = unsigned short;
#else
using Element = Real;
#endif

template <typename To, typename From>
__device__ To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From), "both types must have the same size");
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__device__ Real widen(Element element) {
#if DTYPE == BF16
  return bits_as<float>(unsigned{element} << 16);
#elif DTYPE == F16 && defined(__HIP__)
  return bits_as<_Float16>(element);
#elif DTYPE == F16
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(element));
  return value;
#else
  return element;
#endif
}

// A vector travels as one built-in word, so that it is one load, and 16-bit elements stay packed until they are used.
#define VECTOR_BYTES (VECTOR * (DTYPE == F64 ? 8 : DTYPE == F32 ? 4 : 2))
#if VECTOR_BYTES == 16
using Vector = uint4;
#elif VECTOR_BYTES == 8
using Vector = uint2;
#elif VECTOR_BYTES == 4
using Vector = unsigned;
#else
using Vector = unsigned short;
#endif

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
