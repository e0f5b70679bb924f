// The float type DTYPE, as an Element is stored and as a Real is computed with, for sources that also compile as HIP.
#pragma once
#include "words.cuh"

#define F16 1
#define BF16 2
#define F32 3
#define F64 4

#if DTYPE == F64
using Real = double;
#else
using Real = float;
#endif

#if DTYPE == F16 || DTYPE == BF16
using Element = unsigned short;
#else
using Element = Real;
#endif

__device__ inline Real widen(Element element) {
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

// Rounds to nearest even.
__device__ inline Element narrow(Real value) {
#if DTYPE == BF16
  const unsigned bits = bits_as<unsigned>(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // the carry could turn a NaN into zero
#elif DTYPE == F16 && defined(__HIP__)
  return bits_as<Element>(_Float16(value));
#elif DTYPE == F16
  Element element;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(element) : "f"(value));
  return element;
#else
  return value;
#endif
}
