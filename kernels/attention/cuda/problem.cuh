// The problem as every attention kernel receives it, and what its options mean.
// Macros: T (the element type), and MASK, ALIBI and SOFTCAP (0 or 1). Everything else is a run-time argument.
#pragma once
#include "types.cuh"

template <class Element>
struct Widened {
  using type = float;
};
template <>
struct Widened<f64> {
  using type = double;
};
using Real = Widened<T>::type;

#define MINUS_INFINITY __uint_as_float(0xff800000)
constexpr u32 ALL_LANES = 0xffffffff;

// A launch passes scalars one by one. An absent mask or sinks is null.
#define PROBLEM_PARAMETERS                                                                                             \
  const T *q, const T *k, const T *v, const T *mask, const float *sinks, T *out, int q_heads, int kv_heads, int group, \
      int q_len, int kv_len, int head_dim, int v_dim, int causal, int bshd, Real scale, Real softcap,                  \
      Real scale_over_softcap, Real slope_step
#define PROBLEM_ARGUMENTS                                                                                            \
  q, k, v, mask, sinks, out, q_heads, kv_heads, group, q_len, kv_len, head_dim, v_dim, causal, bshd, scale, softcap, \
      scale_over_softcap, slope_step

struct Problem {
  const T *q, *k, *v, *mask;
  const float* sinks;
  T* out;
  int q_heads, kv_heads, group, q_len, kv_len, head_dim, v_dim, causal, bshd;
  Real scale, softcap, scale_over_softcap, slope_step;

  __device__ i64 q_row(int batch, int head, int position) const {
    return bshd ? (i64(batch) * q_len + position) * q_heads + head : (i64(batch) * q_heads + head) * q_len + position;
  }

  // The row of a KV head's first key, and the rows from one key to the next.
  __device__ i64 kv_row(int batch, int head) const {
    return bshd ? i64(batch) * kv_len * kv_heads + head : (i64(batch) * kv_heads + head) * kv_len;
  }
  __device__ int kv_step() const { return bshd ? kv_heads : 1; }

  // How many keys a query sees. The causal mask aligns bottom-right.
  __device__ int keys_seen(int position) const {
    return causal ? max(0, min(kv_len, position + 1 + kv_len - q_len)) : kv_len;
  }

  // Never zero, which would turn a mask of -inf into NaN.
  __device__ Real slope(int head) const {
    if constexpr (!ALIBI) return 1;
    const int power = 1 << (31 - __clz(q_heads));
    const Real steps = head < power ? Real(head + 1) : Real(head - power) + Real(0.5);
    return exp2(max(-slope_step * steps, Real(is_same<T, f64> ? -1074 : -149)));
  }

  // tanh.approx would be too coarse: the cap multiplies its error.
  __device__ Real score(Real dot, Real bias, Real slope) const {
    if constexpr (ALIBI) bias *= slope;
    if constexpr (SOFTCAP) return fma(softcap, tanh(dot * scale_over_softcap), bias);
    return fma(dot, scale, bias);
  }

  // The factor on a row's weighted sum of V, whose weights exp(score - top) add up to `total`.
  __device__ Real normaliser(Real top, Real total, int head) const {
    Real shrink = 1, all = total;
    if (sinks) {
      const Real sink = sinks[head], both = max(top, sink);
      shrink = exp(top - both);
      all = total * shrink + exp(sink - both);
    }
    const Real factor = sizeof(T) == 2 ? __fdividef(shrink, all) : shrink / all;
    return total == 0 ? 0 : factor;
  }
};

// Eight 16-bit values from any address, with zeros after the first `count`.
template <class Element>
__device__ __forceinline__ uint4 gather_chunk(const Element* from, int count) {
  u32 r[4] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i < count) r[i / 2] |= u32(from[i].bits) << i % 2 * 16;
  }
  return {r[0], r[1], r[2], r[3]};
}

// One row of Q and of the output.
struct Query {
  int batch, head, position;
};

// The query heads that share a KV head, interleaved as the rows of one matrix, so that they share each tile of keys.
struct PackedRows {
  int batch, kv_head, group;

  __device__ PackedRows(const Problem& p, int stack)
      : batch(stack / p.kv_heads), kv_head(stack % p.kv_heads), group(p.group) {}
  __device__ Query operator[](int row) const { return {batch, kv_head * group + row % group, row / group}; }
};
