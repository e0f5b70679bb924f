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

__device__ __forceinline__ float exp2_approx(float x) {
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

// Sets the scores of keys that a row does not see to -inf, whatever they were: past a length they may be NaN.
template <int N>
__device__ __forceinline__ void hide_unseen(float (&s)[N], int first_key, KeyRange row0, KeyRange row1) {
  const int own = first_key + threadIdx.x % 4 * 2;
  const KeyRange seen[2] = {{row0.begin - own, row0.end - own}, {row1.begin - own, row1.end - own}};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const auto [begin, end] = seen[row_of(i)];
    s[i] = column_of(i) < end && (!WINDOW || column_of(i) >= begin) ? s[i] : MINUS_INFINITY;
  }
}

struct Softmax {
  // With LAZY, `row_max` follows the true maximum only once a weight would pass 2^HEADROOM, so most tiles need no
  // shuffle and no rescaling. bf16 has the range of f32, and takes the jumps of a trained model's scores in its stride.
  static constexpr float HEADROOM = is_same<T, f16> ? 15.0f : 30.0f;

  float to_log2;
  float row_max[2];     // finite even in a row without keys, so that no difference is NaN
  float row_sum[2];     // this thread's share
  float correction[2];  // the factor on the weights of earlier tiles, if `max_moved`
  bool max_moved;

  __device__ void reset(const Problem& p) {
    to_log2 = score_unit(p) * LOG2_E;
    row_max[0] = row_max[1] = MASK ? -3.402823466e38f : -1e35f;  // times any `to_log2`, still finite
    row_sum[0] = row_sum[1] = 0;
  }

  template <int N>
  static __device__ __forceinline__ float own_maximum(const float (&s)[N], int row) {
    float even = s[2 * row], odd = s[2 * row + 1];
#pragma unroll
    for (int i = 4 + 2 * row; i < N; i += 4) even = fmaxf(even, s[i]), odd = fmaxf(odd, s[i + 1]);
    return fmaxf(even, odd);
  }

  template <int N>
  __device__ __forceinline__ bool exceeds_headroom(const float (&s)[N], int row) const {
    const float limit = row_max[row] + __fdividef(HEADROOM, to_log2);
    const bool too_large_to_fold = MASK && fabsf(row_max[row]) > 1024;  // into the exponent's offset
#if LAZY == 2
    // Against a positive limit, floats compare as their bits do; and Hopper has an integer maximum of three.
    int bits[2] = {__float_as_int(s[2 * row]), __float_as_int(s[2 * row + 1])};
#pragma unroll
    for (int i = 4 + 2 * row; i < N; i += 4) {
      bits[i / 4 % 2] = __vimax3_s32(bits[i / 4 % 2], __float_as_int(s[i]), __float_as_int(s[i + 1]));
    }
    return (max(bits[0], bits[1]) > __float_as_int(limit)) | (limit <= 0) | too_large_to_fold;
#else
    return (own_maximum(s, row) > limit) | too_large_to_fold;
#endif
  }

  // Turns a tile's scores into weights, in place.
  template <int N>
  __device__ __forceinline__ void exponentiate(float (&s)[N], bool first = false) {
    float offset[2] = {-row_max[0] * to_log2, -row_max[1] * to_log2};
    max_moved = !LAZY || first || __any_sync(ALL_LANES, exceeds_headroom(s, 0) | exceeds_headroom(s, 1));
    if (max_moved) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        float most = fmaxf(row_max[row], own_maximum(s, row));
        most = fmaxf(most, __shfl_xor_sync(ALL_LANES, most, 1));
        most = fmaxf(most, __shfl_xor_sync(ALL_LANES, most, 2));
        correction[row] = exp2_approx((row_max[row] - most) * to_log2);
        row_sum[row] *= correction[row];
        row_max[row] = most;
        offset[row] = MASK ? 0.0f : -most * to_log2;
      }
      // A mask can put a maximum anywhere, even where its product with log2(e) overflows.
#pragma unroll
      for (int i = 0; i < (MASK ? N : 0); ++i) s[i] -= row_max[row_of(i)];
    }
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const int row = row_of(i);
      const float x = fmaf(s[i], to_log2, offset[row]), y = fmaf(s[i + 1], to_log2, offset[row]);
      if constexpr (EXP_BITS == 16) {
        const float2 pair = unpack2<T>(exp2_pair(pack2<T>(x, y)));
        s[i] = pair.x, s[i + 1] = pair.y;
      } else {
        s[i] = exp2_approx(x), s[i + 1] = exp2_approx(y);
      }
      row_sum[row] += s[i] + s[i + 1];
    }
  }

  // Brings the accumulators of earlier tiles to the present maximum.
  template <int N>
  __device__ __forceinline__ void rescale(float (&accum)[N]) const {
    if (!max_moved) return;
#pragma unroll
    for (int i = 0; i < N; ++i) accum[i] *= correction[row_of(i)];
  }

  __device__ float whole_sum(int row) const {
    const float half = row_sum[row] + __shfl_xor_sync(ALL_LANES, row_sum[row], 1);
    return half + __shfl_xor_sync(ALL_LANES, half, 2);
  }

  // Ends a row: stores its log-sum-exp, and gives the factor on its accumulators. The whole warp takes part.
  __device__ float finish(const Problem& p, const Sequence& sequence, Query query, int row) const {
    const float most = row_max[row] * score_unit(p), sum = whole_sum(row);
    if (LSE && threadIdx.x % 4 == 0) p.store_lse(sequence, query, most, sum);
    return p.normaliser(most, sum, query.head);
  }
};

// Packs weights as the left operand of the next product: four registers for every 16 keys.
template <int N>
__device__ __forceinline__ void pack_weights(u32 (&weights)[N / 8][4], const float (&s)[N]) {
#pragma unroll
  for (int i = 0; i < N; i += 2) weights[i / 8][i / 2 % 4] = pack2<T>(s[i], s[i + 1]);
}
