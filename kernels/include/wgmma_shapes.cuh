// The wgmma instruction for each N. Inline PTX takes only literal operand numbers, hence the two tables.
#pragma once
#include "types.cuh"

// The end of the instruction's name. Tensor cores take f32 as tf32, by cutting its low 13 bits off.
template <class T>
struct WgmmaTypes;
template <>
struct WgmmaTypes<f16> {
  static constexpr char text[] = "k16.f32.f16.f16";
};
template <>
struct WgmmaTypes<bf16> {
  static constexpr char text[] = "k16.f32.bf16.bf16";
};
template <>
struct WgmmaTypes<f32> {
  static constexpr char text[] = "k8.f32.tf32.tf32";
};
template <>
struct WgmmaTypes<e4m3> {
  static constexpr char text[] = "k32.f32.e4m3.e4m3";
};
template <>
struct WgmmaTypes<e5m2> {
  static constexpr char text[] = "k32.f32.e5m2.e5m2";
};

// The instruction's last operands, which only 16-bit types have.
template <class T, bool A, bool B, bool Has = sizeof(T) == 2>
struct WgmmaTransposes {
  static constexpr char text[] = {',', A ? '1' : '0', ',', B ? '1' : '0', '\0'};
};
template <class T>
struct WgmmaTransposes<T, false, false, false> {
  static constexpr char text[] = " ";
};

template <class T, bool B>
struct WgmmaTransposesB {
  static constexpr char text[] = {',', B ? '1' : '0', '\0'};
};
template <>
struct WgmmaTransposesB<f32, false> : WgmmaTransposes<f32, false, false> {};

template <int N>
struct WgmmaShape;

// clang-format off
// The accumulators of each N, four at a time.
#define WGMMA_D8(first, next) first(0, 1, 2, 3)
#define WGMMA_D16(first, next) WGMMA_D8(first, next) next(4, 5, 6, 7)
#define WGMMA_D24(first, next) WGMMA_D16(first, next) next(8, 9, 10, 11)
#define WGMMA_D32(first, next) WGMMA_D24(first, next) next(12, 13, 14, 15)
#define WGMMA_D40(first, next) WGMMA_D32(first, next) next(16, 17, 18, 19)
#define WGMMA_D48(first, next) WGMMA_D40(first, next) next(20, 21, 22, 23)
#define WGMMA_D56(first, next) WGMMA_D48(first, next) next(24, 25, 26, 27)
#define WGMMA_D64(first, next) WGMMA_D56(first, next) next(28, 29, 30, 31)
#define WGMMA_D72(first, next) WGMMA_D64(first, next) next(32, 33, 34, 35)
#define WGMMA_D80(first, next) WGMMA_D72(first, next) next(36, 37, 38, 39)
#define WGMMA_D88(first, next) WGMMA_D80(first, next) next(40, 41, 42, 43)
#define WGMMA_D96(first, next) WGMMA_D88(first, next) next(44, 45, 46, 47)
#define WGMMA_D104(first, next) WGMMA_D96(first, next) next(48, 49, 50, 51)
#define WGMMA_D112(first, next) WGMMA_D104(first, next) next(52, 53, 54, 55)
#define WGMMA_D120(first, next) WGMMA_D112(first, next) next(56, 57, 58, 59)
#define WGMMA_D128(first, next) WGMMA_D120(first, next) next(60, 61, 62, 63)
#define WGMMA_D136(first, next) WGMMA_D128(first, next) next(64, 65, 66, 67)
#define WGMMA_D144(first, next) WGMMA_D136(first, next) next(68, 69, 70, 71)
#define WGMMA_D152(first, next) WGMMA_D144(first, next) next(72, 73, 74, 75)
#define WGMMA_D160(first, next) WGMMA_D152(first, next) next(76, 77, 78, 79)
#define WGMMA_D168(first, next) WGMMA_D160(first, next) next(80, 81, 82, 83)
#define WGMMA_D176(first, next) WGMMA_D168(first, next) next(84, 85, 86, 87)
#define WGMMA_D184(first, next) WGMMA_D176(first, next) next(88, 89, 90, 91)
#define WGMMA_D192(first, next) WGMMA_D184(first, next) next(92, 93, 94, 95)
#define WGMMA_D200(first, next) WGMMA_D192(first, next) next(96, 97, 98, 99)
#define WGMMA_D208(first, next) WGMMA_D200(first, next) next(100, 101, 102, 103)
#define WGMMA_D216(first, next) WGMMA_D208(first, next) next(104, 105, 106, 107)
#define WGMMA_D224(first, next) WGMMA_D216(first, next) next(108, 109, 110, 111)
#define WGMMA_D232(first, next) WGMMA_D224(first, next) next(112, 113, 114, 115)
#define WGMMA_D240(first, next) WGMMA_D232(first, next) next(116, 117, 118, 119)
#define WGMMA_D248(first, next) WGMMA_D240(first, next) next(120, 121, 122, 123)
#define WGMMA_D256(first, next) WGMMA_D248(first, next) next(124, 125, 126, 127)

#define WGMMA_TEXT(a, b, c, e) "%" #a ", %" #b ", %" #c ", %" #e
#define WGMMA_MORE_TEXT(a, b, c, e) ", " WGMMA_TEXT(a, b, c, e)
#define WGMMA_BIND(a, b, c, e) "+f"(d[a]), "+f"(d[b]), "+f"(d[c]), "+f"(d[e])
#define WGMMA_MORE_BIND(a, b, c, e) , WGMMA_BIND(a, b, c, e)
#define WGMMA_OPEN(n, type, add)                                                  \
  "{\n.reg .pred add;\nsetp.ne.b32 add, %" #add ", 0;\n"                          \
  "wgmma.mma_async.sync.aligned.m64n" #n "%" #type " {" WGMMA_D##n(WGMMA_TEXT, WGMMA_MORE_TEXT) "}, "

// i0 to i7 are the numbers of the operands that follow the accumulators.
#define WGMMA_SHAPE(n, i0, i1, i2, i3, i4, i5, i6, i7)                                                         \
  template <>                                                                                                  \
  struct WgmmaShape<n> {                                                                                       \
    template <class T, int TransA, int TransB>                                                                 \
    static __device__ __forceinline__ void from_shared(float* d, u64 a, u64 b, int add) {                      \
      asm volatile(WGMMA_OPEN(n, i0, i1) "%" #i2 ", %" #i3 ", add, 1, 1%" #i4 ";\n}"                           \
                   : WGMMA_D##n(WGMMA_BIND, WGMMA_MORE_BIND)                                                   \
                   : "C"(WgmmaTypes<T>::text), "r"(add), "l"(a), "l"(b),                                       \
                     "C"(WgmmaTransposes<T, TransA, TransB>::text));                                           \
    }                                                                                                          \
    template <class T, int TransB>                                                                             \
    static __device__ __forceinline__ void from_registers(float* d, const u32* a, u64 b, int add) {            \
      asm volatile(WGMMA_OPEN(n, i0, i1) "{" WGMMA_TEXT(i2, i3, i4, i5) "}, %" #i6 ", add, 1, 1%" #i7 ";\n}"   \
                   : WGMMA_D##n(WGMMA_BIND, WGMMA_MORE_BIND)                                                   \
                   : "C"(WgmmaTypes<T>::text), "r"(add), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b),   \
                     "C"(WgmmaTransposesB<T, TransB>::text));                                                  \
    }                                                                                                          \
  };

WGMMA_SHAPE(8, 4, 5, 6, 7, 8, 9, 10, 11)
WGMMA_SHAPE(16, 8, 9, 10, 11, 12, 13, 14, 15)
WGMMA_SHAPE(24, 12, 13, 14, 15, 16, 17, 18, 19)
WGMMA_SHAPE(32, 16, 17, 18, 19, 20, 21, 22, 23)
WGMMA_SHAPE(40, 20, 21, 22, 23, 24, 25, 26, 27)
WGMMA_SHAPE(48, 24, 25, 26, 27, 28, 29, 30, 31)
WGMMA_SHAPE(56, 28, 29, 30, 31, 32, 33, 34, 35)
WGMMA_SHAPE(64, 32, 33, 34, 35, 36, 37, 38, 39)
WGMMA_SHAPE(72, 36, 37, 38, 39, 40, 41, 42, 43)
WGMMA_SHAPE(80, 40, 41, 42, 43, 44, 45, 46, 47)
WGMMA_SHAPE(88, 44, 45, 46, 47, 48, 49, 50, 51)
WGMMA_SHAPE(96, 48, 49, 50, 51, 52, 53, 54, 55)
WGMMA_SHAPE(104, 52, 53, 54, 55, 56, 57, 58, 59)
WGMMA_SHAPE(112, 56, 57, 58, 59, 60, 61, 62, 63)
WGMMA_SHAPE(120, 60, 61, 62, 63, 64, 65, 66, 67)
WGMMA_SHAPE(128, 64, 65, 66, 67, 68, 69, 70, 71)
WGMMA_SHAPE(136, 68, 69, 70, 71, 72, 73, 74, 75)
WGMMA_SHAPE(144, 72, 73, 74, 75, 76, 77, 78, 79)
WGMMA_SHAPE(152, 76, 77, 78, 79, 80, 81, 82, 83)
WGMMA_SHAPE(160, 80, 81, 82, 83, 84, 85, 86, 87)
WGMMA_SHAPE(168, 84, 85, 86, 87, 88, 89, 90, 91)
WGMMA_SHAPE(176, 88, 89, 90, 91, 92, 93, 94, 95)
WGMMA_SHAPE(184, 92, 93, 94, 95, 96, 97, 98, 99)
WGMMA_SHAPE(192, 96, 97, 98, 99, 100, 101, 102, 103)
WGMMA_SHAPE(200, 100, 101, 102, 103, 104, 105, 106, 107)
WGMMA_SHAPE(208, 104, 105, 106, 107, 108, 109, 110, 111)
WGMMA_SHAPE(216, 108, 109, 110, 111, 112, 113, 114, 115)
WGMMA_SHAPE(224, 112, 113, 114, 115, 116, 117, 118, 119)
WGMMA_SHAPE(232, 116, 117, 118, 119, 120, 121, 122, 123)
WGMMA_SHAPE(240, 120, 121, 122, 123, 124, 125, 126, 127)
WGMMA_SHAPE(248, 124, 125, 126, 127, 128, 129, 130, 131)
WGMMA_SHAPE(256, 128, 129, 130, 131, 132, 133, 134, 135)
// clang-format on
