// Online softmax on tensor-core fragments, the same for mma.sync and wgmma. A thread holds parts of two rows:
// element i of a fragment lies in row i / 2 % 2, and in column 8 * (i / 4) + 2 * (lane % 4) + i % 2.
// Macros: LAZY (see Softmax), and EXP_BITS (32, or 16 for exponentials in packed pairs).
#pragma once
#include "problem.cuh"

constexpr float LOG2_E = 1.4426950408889634f;
// Without a mask or a softcap, scores stay plain dot products, and the scale is folded into the exponent.
constexpr bool SCORED = MASK || SOFTCAP;

__device__ __forceinline__ float score_unit(const Problem& p) { return SCORED ? 1.0f : p.scale; }
__device__ constexpr int row_of(int element) { return element / 2 % 2; }
__device__ constexpr int column_of(int element) { return element / 4 * 8 + element % 2; }

__device__ __forceinline__ float exp2_unit(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ u32 exp2_pair(u32 pair) {
  if constexpr (is_same<T, f16>) {
    asm("ex2.approx.f16x2 %0, %0;" : "+r"(pair));
  } else {
    asm("ex2.approx.ftz.bf16x2 %0, %0;" : "+r"(pair));
  }
  return pair;
}

// Hides the keys that each row does not see. `seen` counts from the fragment's first column.
template <int N>
__device__ __forceinline__ void hide_unseen(float (&s)[N], int seen0, int seen1) {
  const int own = threadIdx.x % 4 * 2, seen[2] = {seen0 - own, seen1 - own};
#pragma unroll
  for (int i = 0; i < N; ++i) s[i] = column_of(i) < seen[row_of(i)] ? s[i] : MINUS_INFINITY;
}

struct Softmax {
  // With LAZY, a row's top follows its maximum only once a weight would pass 2^SLACK, which f16 still holds.
  // Most tiles then need no shuffle and no rescaling.
  static constexpr float SLACK = 8.0f;

  float to_log2;
  float top[2];     // finite even in a row without keys, so that no difference is NaN
  float total[2];   // this thread's share
  float shrink[2];  // what the last tile did to the weights before it, if `moved`
  bool moved;

  __device__ void reset(const Problem& p) {
    to_log2 = score_unit(p) * LOG2_E;
    top[0] = top[1] = MASK ? -3.402823466e38f : -1e38f;
    total[0] = total[1] = 0;
  }

  template <int N>
  static __device__ __forceinline__ float own_maximum(const float (&s)[N], int row) {
    float even = s[2 * row], odd = s[2 * row + 1];
#pragma unroll
    for (int i = 4 + 2 * row; i < N; i += 4) even = fmaxf(even, s[i]), odd = fmaxf(odd, s[i + 1]);
    return fmaxf(even, odd);
  }

  template <int N>
  __device__ __forceinline__ bool outgrown(const float (&s)[N], int row) const {
    const float limit = top[row] + __fdividef(SLACK, to_log2);
    const bool remote = MASK && fabsf(top[row]) > 1024;  // too large to fold into the exponent's offset
#if LAZY == 2
    // Against a positive limit, floats compare as their bits do; and Hopper has an integer maximum of three.
    int bits[2] = {__float_as_int(s[2 * row]), __float_as_int(s[2 * row + 1])};
#pragma unroll
    for (int i = 4 + 2 * row; i < N; i += 4) {
      bits[i / 4 % 2] = __vimax3_s32(bits[i / 4 % 2], __float_as_int(s[i]), __float_as_int(s[i + 1]));
    }
    return (max(bits[0], bits[1]) > __float_as_int(limit)) | (limit <= 0) | remote;
#else
    return (own_maximum(s, row) > limit) | remote;
#endif
  }

  // Turns a tile's scores into weights, in place.
  template <int N>
  __device__ __forceinline__ void weigh(float (&s)[N], bool first = false) {
    float offset[2] = {-top[0] * to_log2, -top[1] * to_log2};
    moved = !LAZY || first || __any_sync(ALL_LANES, outgrown(s, 0) | outgrown(s, 1));
    if (moved) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        float most = fmaxf(top[row], own_maximum(s, row));
        most = fmaxf(most, __shfl_xor_sync(ALL_LANES, most, 1));
        most = fmaxf(most, __shfl_xor_sync(ALL_LANES, most, 2));
        shrink[row] = exp2_unit((top[row] - most) * to_log2);
        total[row] *= shrink[row];
        top[row] = most;
        offset[row] = MASK ? 0.0f : -most * to_log2;
      }
      // A mask can put a top anywhere, even where its product with log2(e) overflows.
#pragma unroll
      for (int i = 0; i < (MASK ? N : 0); ++i) s[i] -= top[row_of(i)];
    }
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const int row = row_of(i);
      const float x = fmaf(s[i], to_log2, offset[row]), y = fmaf(s[i + 1], to_log2, offset[row]);
      if constexpr (EXP_BITS == 16) {
        const float2 pair = unpack2<T>(exp2_pair(pack2<T>(x, y)));
        s[i] = pair.x, s[i + 1] = pair.y;
      } else {
        s[i] = exp2_unit(x), s[i + 1] = exp2_unit(y);
      }
      total[row] += s[i] + s[i + 1];
    }
  }

  // Brings the weighted sum of earlier tiles to the present top.
  template <int N>
  __device__ __forceinline__ void rescale(float (&sum)[N]) const {
    if (!moved) return;
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] *= shrink[row_of(i)];
  }

  __device__ float row_total(int row) const {
    const float half = total[row] + __shfl_xor_sync(ALL_LANES, total[row], 1);
    return half + __shfl_xor_sync(ALL_LANES, half, 2);
  }

  __device__ float normaliser(const Problem& p, int row, int head) const {
    return p.normaliser(top[row] * score_unit(p), row_total(row), head);
  }
};

// Weights as the left factor of the next product: four registers for every 16 keys.
template <int N>
__device__ __forceinline__ void pack_weights(u32 (&weights)[N / 8][4], const float (&s)[N]) {
#pragma unroll
  for (int i = 0; i < N; i += 2) weights[i / 8][i / 2 % 4] = pack2<T>(s[i], s[i + 1]);
}
