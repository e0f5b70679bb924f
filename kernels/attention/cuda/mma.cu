// Attention by mma.sync, for sm_80 and later and every head size.
// A block takes WARPS * WARP_ROWS grouped rows of one KV head, and V_WIDTH columns of their output; wider outputs
// take several blocks. Each warp owns WARP_ROWS rows. The block walks the keys KEYS at a time, and V's tile arrives
// while K's is multiplied, and the next of K while V's is. Blocks with the last rows, the longest if causal, go first.
#include "output.cuh"
#include "warp_tiles.cuh"

constexpr int THREADS = 32 * WARPS, ROWS = WARPS * WARP_ROWS, TILES = WARP_ROWS / 16;

extern "C" __global__ void __launch_bounds__(THREADS, 1) attention_mma(PROBLEM_PARAMETERS) {
  const Problem p{PROBLEM_ARGUMENTS};
  extern __shared__ uint4 shared[];
  const u32 q_tile = shared_address(shared), k_tile = q_tile + ROWS * QK_PITCH, v_tile = k_tile + KEYS * QK_PITCH;

  const int column_tiles = ceil_div(v_dim, V_WIDTH), row_tiles = ceil_div(q_len * group, ROWS);
  const int first_column = blockIdx.x % column_tiles * V_WIDTH, tile = blockIdx.x / column_tiles;
  const int first_row = (row_tiles - 1 - tile % row_tiles) * ROWS, warp_row = threadIdx.x / 32 * WARP_ROWS;
  const GroupedRows rows = GroupedRows::at(p, tile / row_tiles);
  if (PACKED && first_row >= rows.count()) return;
  const KeyRows<QK_WIDTH> keys(p, rows, k, head_dim);
  const KeyRows<V_WIDTH> values(p, rows, v, v_dim, first_column);
  const KeyRange seen = rows.keys_seen(p, first_row, ROWS);
  const int end = max(1, seen.end);

  load_queries<ROWS, THREADS>(q_tile, p, rows, first_row);
  keys.load<KEYS, THREADS>(k_tile, seen.begin);
  cp_async_commit();

  Softmax softmax[TILES];
  RowScoring scoring[TILES];
  float accum[TILES][V_WIDTH / 2] = {};
#pragma unroll
  for (int t = 0; t < TILES; ++t) {
    softmax[t].reset(p);
    scoring[t].reset(p, rows, first_row + warp_row + 16 * t);
  }

#pragma unroll 1
  for (int key = seen.begin; key < end; key += KEYS) {
    cp_async_wait<0>();
    __syncthreads();
    values.load<KEYS, THREADS>(v_tile, key);
    cp_async_commit();
    float s[TILES][KEYS / 2];
    multiply_keys(s, SharedQueries(q_tile + warp_row * QK_PITCH), k_tile);

    cp_async_wait<0>();
    __syncthreads();
    if (key + KEYS < end) keys.load<KEYS, THREADS>(k_tile, key + KEYS);
    cp_async_commit();
    u32 weights[TILES][KEYS / 16][4];
#pragma unroll
    for (int t = 0; t < TILES; ++t) {
      scoring[t].apply(p, s[t], key);
      softmax[t].exponentiate(s[t]);
      softmax[t].rescale(accum[t]);
      pack_weights(weights[t], s[t]);
    }
    multiply_values(accum, weights, v_tile);
  }

#pragma unroll
  for (int i = 0; i < 2 * TILES; ++i) {
    const Query query = rows[first_row + warp_row + 8 * i + threadIdx.x % 32 / 4];
    const float factor = softmax[i / 2].finish(p, rows.sequence, query, i % 2);
    store_row(p, rows.sequence, query, accum[i / 2], i % 2, factor, first_column);
  }
}
