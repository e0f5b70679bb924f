// A work-item for each query row, with an online softmax over tiles of 16 keys. Each macro plants one fault or oddity.
#include "portable.clh"

#define TILE 16
#define WIDEST 160

#if FAST_EXP
#define EXP native_exp
#elif BASE_TWO
#define EXP(x) exp2((x) * 1.442695041f)
#else
#define EXP exp
#endif

KERNEL void attention(GLOBAL Element* q, GLOBAL Element* k, GLOBAL Element* v, GLOBAL Element* out,
                      GLOBAL Element* mask, GLOBAL float* sinks, int q_heads, int kv_heads, int q_len, int kv_len,
                      int head_dim, int v_dim, int causal, int has_mask, int has_sinks) {
  const int row = get_global_id(0), head = get_global_id(1);
  if (row >= q_len) return;
  int kv_head = head / (q_heads / kv_heads), last = causal ? row + kv_len - q_len : kv_len - 1, v_stride = v_dim;
  float top = -INFINITY, total = 0, sums[WIDEST], scores[TILE];
#if HEADS_MODULO
  kv_head = head % kv_heads;
#elif TOP_LEFT
  if (causal) last = min(row, kv_len - 1);
#elif WRONG_V_STRIDE
  v_stride = head_dim;
#elif MAXIMUM_FROM_ZERO || NO_MAXIMUM
  top = 0;
#endif
  q += (head * q_len + row) * head_dim;
  k += kv_head * kv_len * head_dim;
  v += kv_head * kv_len * v_dim;
  for (int d = 0; d < v_dim; ++d) sums[d] = 0;
#if !IGNORES_SINKS
  if (has_sinks) top = sinks[head], total = 1;
#endif
  for (int tile = 0; tile <= last / TILE && last >= 0; ++tile) {
#if BACKWARDS
    const int start = (last / TILE - tile) * TILE;
#else
    const int start = tile * TILE;
#endif
    const int keys = min(TILE, last + 1 - start);
    float next = top;
    for (int j = 0; j < keys; ++j) {
      float score = 0, bias = has_mask ? READ(mask[row * kv_len + start + j]) : 0;
#if TESTS_4_STEPS_8
      const int width = head_dim % 4 ? head_dim : head_dim / 8 * 8;
#else
      const int width = head_dim;
#endif
      for (int d = 0; d < width; ++d) score += READ(q[d]) * READ(k[(start + j) * head_dim + d]);
#if BINARY_MASK
      bias = bias == -INFINITY ? bias : 0;
#elif ZERO_MASKS
      if (has_mask && bias == 0) bias = -INFINITY;
#elif LOWEST_IS_MASKED
      if (bias < -1e38f) bias = -INFINITY;
#elif MASK_CUT_OFF
      if (bias < -1000) bias = -INFINITY;
#endif
      scores[j] = score / sqrt((float)head_dim) + bias;
      next = fmax(next, scores[j]);
    }
#if STOPS_AT_MASKED_TILE
    bool live = false;  // for any row of the group
    for (int other = row / 8 * 8; other < min(q_len, row / 8 * 8 + 8); ++other) {
      for (int j = 0; j < keys; ++j) live |= READ(mask[other * kv_len + start + j]) > -INFINITY;
    }
    if (!live && q_len % 8 == 0) break;
#endif
    if (next == -INFINITY) continue;
#if NO_MAXIMUM
    next = 0;
#elif LAZY_RESCALING || FORGETS_RESCALING
    if (next < top + 8) next = top;
#endif
    float weight = 0, rescale = EXP(top - next);
#if FORGETS_RESCALING
    rescale = 1;
#endif
    for (int j = 0; j < keys; ++j) weight += scores[j] = EXP(scores[j] - next);
#if SOFTMAX_PER_TILE
    for (int j = 0; j < keys; ++j) scores[j] /= weight;
    weight = rescale = 1;
#elif COUNTS_PADDING
    weight += (TILE - keys) * EXP(-next);
#elif HALF_WEIGHTS
    for (int j = 0; j < keys; ++j) scores[j] = THROUGH_HALF(scores[j]);
#endif
    for (int d = 0; d < v_dim; ++d) {
      sums[d] *= rescale;
      for (int j = 0; j < keys; ++j) sums[d] += scores[j] * READ(v[(start + j) * v_stride + d]);
#if HALF_RANGE
      sums[d] = fmin(sums[d], 65504.0f);
#elif HALF_SUMS
      sums[d] = THROUGH_HALF(sums[d]);
#endif
    }
    total = total * rescale + weight;
    top = next;
  }
#if !DIVIDES_BY_ZERO
  if (total == 0) total = 1;
#endif
  for (int d = 0; d < v_dim; ++d) out[(head * q_len + row) * v_dim + d] = ROUND(sums[d] / total);
}
