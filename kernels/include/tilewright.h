// Lets a user's kernel, in CUDA or OpenCL C, serve every `dtype` from one source.
//   dtype   the problem's type, as stored       real_t  the type to compute in: double for f64, else float
//   to_real(dtype), from_real(real_t)           the conversions, which round to nearest even
// Exactly one of TILEWRIGHT_F16, TILEWRIGHT_BF16, TILEWRIGHT_F32, TILEWRIGHT_I32 and so on is defined.
// The 16-bit types are kept as bits, so they need no header or extension.
#pragma once

#ifdef __CUDACC__
#define TILEWRIGHT_INLINE __device__ __forceinline__
TILEWRIGHT_INLINE float f16_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
TILEWRIGHT_INLINE unsigned short float_to_f16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
TILEWRIGHT_INLINE float bf16_to_float(unsigned short bits) { return __uint_as_float((unsigned)bits << 16); }
TILEWRIGHT_INLINE unsigned short float_to_bf16(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
#endif
}
#define TILEWRIGHT_LONG long long

#else
#define TILEWRIGHT_INLINE static inline __attribute__((always_inline))
TILEWRIGHT_INLINE float f16_to_float(ushort bits) { return vload_half(0, (const __private half*)&bits); }
TILEWRIGHT_INLINE ushort float_to_f16(float value) {
  ushort bits;
  vstore_half(value, 0, (__private half*)&bits);
  return bits;
}
TILEWRIGHT_INLINE float bf16_to_float(ushort bits) { return as_float((uint)bits << 16); }
TILEWRIGHT_INLINE ushort float_to_bf16(float value) {
  uint bits = as_uint(value);
  return (bits & 0x7fffffffu) > 0x7f800000u ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}
#define TILEWRIGHT_LONG long
#ifdef TILEWRIGHT_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#endif

#if defined(TILEWRIGHT_F64)
typedef double dtype;
#elif defined(TILEWRIGHT_F32)
typedef float dtype;
#elif defined(TILEWRIGHT_I8)
typedef signed char dtype;
#elif defined(TILEWRIGHT_I16)
typedef short dtype;
#elif defined(TILEWRIGHT_I32)
typedef int dtype;
#elif defined(TILEWRIGHT_I64)
typedef TILEWRIGHT_LONG dtype;
#elif defined(TILEWRIGHT_U8)
typedef unsigned char dtype;
#elif defined(TILEWRIGHT_F16) || defined(TILEWRIGHT_BF16) || defined(TILEWRIGHT_U16)
typedef unsigned short dtype;
#elif defined(TILEWRIGHT_U32)
typedef unsigned int dtype;
#elif defined(TILEWRIGHT_U64)
typedef unsigned TILEWRIGHT_LONG dtype;
#else
#error "tilewright.h does not know this dtype"
#endif

#ifdef TILEWRIGHT_F64
typedef double real_t;
#else
typedef float real_t;
#endif

#if defined(TILEWRIGHT_F16)
TILEWRIGHT_INLINE real_t to_real(dtype bits) { return f16_to_float(bits); }
TILEWRIGHT_INLINE dtype from_real(real_t value) { return float_to_f16(value); }
#elif defined(TILEWRIGHT_BF16)
TILEWRIGHT_INLINE real_t to_real(dtype bits) { return bf16_to_float(bits); }
TILEWRIGHT_INLINE dtype from_real(real_t value) { return float_to_bf16(value); }
#else
TILEWRIGHT_INLINE real_t to_real(dtype value) { return (real_t)value; }
TILEWRIGHT_INLINE dtype from_real(real_t value) { return (dtype)value; }
#endif
