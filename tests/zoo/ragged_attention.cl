// Causal attention over a ragged batch in the bshd layout, packed or with PAGED in pages, with a work-item for each
// query row. Each other macro plants one fault or oddity.
#include "portable.clh"

#define WIDEST 160

// `index` and `kv_index` are q_starts and kv_starts, or page_table and kv_lens.
KERNEL void attention(GLOBAL Element* q, GLOBAL Element* k, GLOBAL Element* v, GLOBAL Element* out, GLOBAL float* lse,
                      GLOBAL int* index, GLOBAL int* kv_index, int q_heads, int kv_heads, int q_len, int kv_len,
                      int head_dim, int window, int page_size, int q_tokens, int has_lse, float scale) {
  const int row = get_global_id(0), head = get_global_id(1), batch = get_global_id(2);
#if PAGED
  const int width = (kv_len + page_size - 1) / page_size, q_start = batch * q_len;
  GLOBAL int* pages = index + batch * width;
  kv_len = kv_index[batch];
#else
  const int q_start = index[batch];
  q_len = index[batch + 1] - q_start, kv_len = kv_index[batch + 1] - kv_index[batch];
#endif
  if (row >= q_len) return;
#if SKIPS_EMPTY
  if (kv_len == 0) return;
#elif STOPS_AT_EMPTY
  for (int before = 0; before < batch; ++before) {
    if (index[before + 1] == index[before]) return;
  }
#elif DEFAULT_SCALE
  scale = 1 / sqrt((float)head_dim);
#endif
  int end = row + 1 + kv_len - q_len, begin = window ? max(0, end - window) : 0;
#if LAST_PAGE_BY_MODULO
  if (kv_len > page_size) end = min(end, (kv_len - 1) / page_size * page_size + kv_len % page_size);
#elif LAST_TILE_BY_MODULO
  if (kv_len > 64 && kv_len % 64 == 1) end = min(end, kv_len - 1);
#elif SQUARE_ONLY
  end = min(row + 1, kv_len);
#elif WINDOW_AT_LENGTH
  if (window >= kv_len - 1) begin = 0;
#elif WINDOW_PAST_LENGTH
  if (window > kv_len) begin = end;
#endif
  int last = end;
#if READS_WHOLE_PAGES
  if (end > 0) last = (end + page_size - 1) / page_size * page_size;
#elif READS_NEXT_PAGE
  if (end > 0 && end % page_size == 0 && end < width * page_size) last = end + 1;
#elif READS_HIDDEN_KEYS
  if (end > 0) last = kv_len;
#endif
  float top = -INFINITY, total = 0, sums[WIDEST];
  q += ((q_start + row) * q_heads + head) * head_dim;
  for (int d = 0; d < head_dim; ++d) sums[d] = 0;
  for (int key = begin; key < last; ++key) {
#if !PAGED
    const int token = kv_index[batch] + key;
#elif PAGES_IN_ORDER
    const int token = batch * width * page_size + key;
#else
    const int token = pages[key / page_size] * page_size + key % page_size;
#endif
#if PAGE_HAS_ONE_PLACE
    int place = 0;  // as a map from pages to positions would give it
    while (pages[place] != token / page_size) ++place;
    if (place != key / page_size) continue;
#endif
    const int at = (token * kv_heads + head / (q_heads / kv_heads)) * head_dim;
    float score = 0;
    for (int d = 0; d < head_dim; ++d) score += READ(q[d]) * READ(k[at + d]);
    score = key < end ? score * scale : -INFINITY;
    const float next = fmax(top, score), rescale = exp(top - next), weight = exp(score - next);
    for (int d = 0; d < head_dim; ++d) sums[d] = sums[d] * rescale + weight * READ(v[at + d]);
    total = total * rescale + weight, top = next;
  }
  out += ((q_start + row) * q_heads + head) * head_dim;
  for (int d = 0; d < head_dim; ++d) out[d] = ROUND(total == 0 ? 0 : sums[d] / total);
#if LSE_OF_EMPTY_IS_ZERO
  if (total == 0) top = 0, total = 1;
#endif
  if (has_lse) lse[PAGED ? (batch * q_heads + head) * q_len + row : head * q_tokens + q_start + row] = top + log(total);
}
