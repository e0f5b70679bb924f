// Element types, named as a problem's dtype so that a macro can select one, and conversions between them.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};
struct e5m2 {
  u8 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

__host__ __device__ constexpr int ceil_div(int a, int b) { return a / b + (a % b > 0); }

template <class T>
__device__ __forceinline__ float to_float(T x) {
  if constexpr (is_same<T, f16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  } else if constexpr (is_same<T, bf16>) {
    return __uint_as_float(u32(x.bits) << 16);
  } else if constexpr (is_same<T, e5m2>) {
    return to_float(f16{u16(x.bits << 8)});
  } else if constexpr (is_same<T, e4m3>) {  // in an f16's bits it is 2^8 times too small; 0x7f is its NaN
    const u32 size = x.bits & 0x7f;
    return to_float(f16{u16((x.bits & 0x80) << 8 | size << 7 | ((size + 1) & 0x80) << 7)}) * 256;
  } else {
    return x;
  }
}

// Rounds to nearest even.
template <class T>
__device__ __forceinline__ T from_float(float x) {
  T narrow;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  } else if constexpr (is_same<T, bf16>) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    const u32 bits = __float_as_uint(x);
    narrow.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#else
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
#endif
  } else {
    narrow = x;
  }
  return narrow;
}

template <class To, class From>
__device__ __forceinline__ To convert(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else {
    return from_float<To>(to_float(x));
  }
}

// Two 16-bit values in one register; `low` lies first in memory.
template <class T>
__device__ __forceinline__ u32 pack2(float low, float high) {
  static_assert(sizeof(T) == 2, "only 16-bit types come in pairs");
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <class T>
__device__ __forceinline__ float2 unpack2(u32 pair) {
  return {to_float(T{u16(pair)}), to_float(T{u16(pair >> 16)})};
}

// Tensor cores would cut the low bits off; this rounds them instead.
__device__ __forceinline__ u32 to_tf32(float x) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}
