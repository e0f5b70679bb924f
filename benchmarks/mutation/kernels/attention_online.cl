// A work-item for each query: an online softmax over tiles of keys, causal, with grouped heads and an additive mask.
__kernel void attention(__global const float* q, __global const float* k, __global const float* v,
                        __global const float* mask, __global float* out, int q_heads, int kv_heads, int q_len,
                        int kv_len, int head_dim) {
  const int row = get_global_id(0), head = get_global_id(1), kv_head = head / (q_heads / kv_heads);
  if (row >= q_len) return;
  q += (head * q_len + row) * head_dim;
  out += (head * q_len + row) * head_dim;
  k += kv_head * kv_len * head_dim;
  v += kv_head * kv_len * head_dim;
  const int seen = row + 1 + kv_len - q_len;
  float top = -INFINITY, total = 0, scores[TILE];
  for (int d = 0; d < head_dim; ++d) out[d] = 0;
  for (int start = 0; start < seen; start += TILE) {
    const int keys = min(TILE, seen - start);
    float next = top;
    for (int j = 0; j < keys; ++j) {
      float score = 0;
      for (int d = 0; d < head_dim; ++d) score += q[d] * k[(start + j) * head_dim + d];
      scores[j] = score / sqrt((float)head_dim) + mask[row * kv_len + start + j];
      next = fmax(next, scores[j]);
    }
    if (next == -INFINITY) continue;
    const float rescale = exp(top - next);
    total *= rescale;
    for (int d = 0; d < head_dim; ++d) out[d] *= rescale;
    for (int j = 0; j < keys; ++j) {
      const float weight = exp(scores[j] - next);
      total += weight;
      for (int d = 0; d < head_dim; ++d) out[d] += weight * v[(start + j) * head_dim + d];
    }
    top = next;
  }
  for (int d = 0; d < head_dim; ++d) out[d] = total > 0 ? out[d] / total : 0;
}
