// Attention on the FMA units, for f32 and f64, and for 16-bit types on GPUs without mma.sync.
// A block takes ROWS grouped rows of one KV head, and V_WIDTH columns of their output. Sixteen lanes share THREAD_ROWS
// rows; each lane has every sixteenth key of a tile of 64, and four of every 64 output columns. Q, K and V pass
// through shared memory DEPTH terms of a product at a time, so that any head size fits; with ASYNC, by cp.async.
#include "problem.cuh"
#include "shared.cuh"

constexpr int THREADS = 32 * WARPS, ROWS = THREADS / 16 * THREAD_ROWS, KEYS = 64;
constexpr int PAD = 16 / sizeof(Real);  // puts neighbouring rows in other banks

struct alignas(16) Four {
  Real at[4];
};

__device__ __forceinline__ Four four_from(const Real& first) { return reinterpret_cast<const Four&>(first); }

__device__ __forceinline__ double narrow(double x) { return x; }
template <class Element = T>
__device__ __forceinline__ Element narrow(float x) {
  if constexpr (is_same<Element, bf16>) {  // there is no such conversion before sm_80
    const u32 bits = __float_as_uint(x);
    return {u16(x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff)};
  } else {
    return from_float<Element>(x);
  }
}

// `row_at(r)` is a row's address. What lies past `rows` or `columns` becomes zero.
template <int Width, int Rows, int Pitch, class RowAt>
__device__ __forceinline__ void load_tile(Real (&tile)[Rows][Pitch], RowAt row_at, int rows, int columns) {
  constexpr int CHUNK = ASYNC ? 16 / sizeof(Real) : 1, CHUNKS = Width / CHUNK;
#pragma unroll 8
  for (int first = 0; first < Rows * CHUNKS; first += THREADS) {
    const int row = (first + threadIdx.x) / CHUNKS, column = (first + threadIdx.x) % CHUNKS * CHUNK;
    if (Rows * CHUNKS % THREADS && row >= Rows) break;
    const bool inside = row < rows && column < columns;
    if constexpr (ASYNC) {
      cp_async(shared_address(&tile[row][column]), row_at(row) + column, inside ? 16 : 0);
    } else {
      tile[row][column] = inside ? widen(row_at(row)[column]) : 0;
    }
  }
}

__device__ __forceinline__ void wait_for_tiles() {
  if constexpr (ASYNC) cp_async_commit(), cp_async_wait<0>();
  __syncthreads();
}

struct Tiles {
  Real q[ROWS][DEPTH + PAD], k[KEYS][DEPTH + PAD], weights[ROWS][KEYS + PAD], v[DEPTH][V_WIDTH];
  const T* q_rows[ROWS];
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) attention_simt(PROBLEM_PARAMETERS) {
  const Problem p{PROBLEM_ARGUMENTS};
  extern __shared__ uint4 shared[];
  Tiles& tiles = *reinterpret_cast<Tiles*>(shared);

  const int column_tiles = ceil_div(v_dim, V_WIDTH), row_tiles = ceil_div(q_len * group, ROWS);
  const int first_column = blockIdx.x % column_tiles * V_WIDTH, tile = blockIdx.x / column_tiles;
  const int first_row = (row_tiles - 1 - tile % row_tiles) * ROWS;
  const int lane = threadIdx.x % 16, own_row = threadIdx.x / 16 * THREAD_ROWS;
  const GroupedRows rows = GroupedRows::at(p, tile / row_tiles);
  const Sequence& sequence = rows.sequence;
  if (PACKED && first_row >= rows.count()) return;
  const auto kv_row = [&](int key) {
    return PAGED ? p.kv_row(sequence, rows.kv_head, key) : p.kv_row(sequence, rows.kv_head, 0) + i64(key) * p.kv_step();
  };
  if (threadIdx.x < ROWS) {
    const Query query = rows[first_row + threadIdx.x];
    tiles.q_rows[threadIdx.x] = q + p.q_row(sequence, query) * head_dim;
  }

  Real row_max[THREAD_ROWS], row_sum[THREAD_ROWS] = {}, slope[THREAD_ROWS], accum[THREAD_ROWS][V_WIDTH / 16] = {};
  Query queries[THREAD_ROWS];
#pragma unroll
  for (int r = 0; r < THREAD_ROWS; ++r) {
    queries[r] = rows[first_row + own_row + r];
    row_max[r] = MINUS_INFINITY, slope[r] = p.slope(queries[r].head);
  }

  const int begin = rows.keys_seen(p, first_row, ROWS).begin, end = rows.keys_seen(p, first_row, ROWS).end;
  for (int key = begin; key < end; key += KEYS) {
    Real s[THREAD_ROWS][4] = {};
    for (int first = 0; first < head_dim; first += DEPTH) {
      const int columns = head_dim - first;
      __syncthreads();
      const auto q_row = [&](int row) { return tiles.q_rows[row] + first; };
      if (key == begin || head_dim > DEPTH) load_tile<DEPTH>(tiles.q, q_row, rows.count() - first_row, columns);
      load_tile<DEPTH>(tiles.k, [&](int row) { return k + kv_row(key + row) * head_dim + first; }, end - key, columns);
      wait_for_tiles();
#pragma unroll 2
      for (int d = 0; d < DEPTH; d += 4) {
        Four b[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) b[j] = four_from(tiles.k[lane + 16 * j][d]);
#pragma unroll
        for (int r = 0; r < THREAD_ROWS; ++r) {
          const Four a = four_from(tiles.q[own_row + r][d]);
#pragma unroll
          for (int i = 0; i < 16; ++i) s[r][i % 4] = fma(a.at[i / 4], b[i % 4].at[i / 4], s[r][i % 4]);
        }
      }
    }

#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
      const KeyRange range = p.keys_seen(sequence, queries[r].position);
      Real most = row_max[r];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int own_key = key + lane + 16 * j;
        const bool seen = own_key < range.end && (!WINDOW || own_key >= range.begin);
        const Real bias = MASK && seen ? bias_of(p.mask_row(sequence, queries[r])[own_key]) : 0;
        s[r][j] = seen ? p.score(s[r][j], bias, slope[r]) : MINUS_INFINITY;
        most = max(most, s[r][j]);
      }
#pragma unroll
      for (int bit = 1; bit < 16; bit *= 2) most = max(most, __shfl_xor_sync(ALL_LANES, most, bit));
      const Real finite = most == MINUS_INFINITY ? 0 : most, correction = exp(row_max[r] - finite);
      row_max[r] = most;
      row_sum[r] *= correction;
#pragma unroll
      for (int j = 0; j < 4; ++j) row_sum[r] += tiles.weights[own_row + r][lane + 16 * j] = exp(s[r][j] - finite);
#pragma unroll
      for (int i = 0; i < V_WIDTH / 16; ++i) accum[r][i] *= correction;
    }

    for (int first = 0; first < min(KEYS, end - key); first += DEPTH) {
      const auto v_row = [&](int row) { return v + kv_row(key + first + row) * v_dim + first_column; };
      __syncthreads();
      load_tile<V_WIDTH>(tiles.v, v_row, end - key - first, v_dim - first_column);
      wait_for_tiles();
#pragma unroll 1
      for (int d = 0; d < DEPTH; d += 4) {
        Four a[THREAD_ROWS];
#pragma unroll
        for (int r = 0; r < THREAD_ROWS; ++r) a[r] = four_from(tiles.weights[own_row + r][first + d]);
#pragma unroll
        for (int j = 0; j < V_WIDTH / 16; ++j) {
          const Four b = four_from(tiles.v[d + j % 4][j / 4 * 64 + 4 * lane]);
#pragma unroll
          for (int i = 0; i < 4 * THREAD_ROWS; ++i) {
            Real& to = accum[i / 4][j / 4 * 4 + i % 4];
            to = fma(a[i / 4].at[j % 4], b.at[i % 4], to);
          }
        }
      }
    }
  }

#pragma unroll
  for (int r = 0; r < THREAD_ROWS; ++r) {
#pragma unroll
    for (int bit = 1; bit < 16; bit *= 2) row_sum[r] += __shfl_xor_sync(ALL_LANES, row_sum[r], bit);
    const Query query = queries[r];
    if (LSE && lane == 0) p.store_lse(sequence, query, row_max[r], row_sum[r]);
    const Real factor = p.normaliser(row_max[r], row_sum[r], query.head);
    T* to = out + p.q_row(sequence, query) * v_dim;
#pragma unroll
    for (int i = 0; i < V_WIDTH / 16; ++i) {
      const int column = first_column + i / 4 * 64 + 4 * lane + i % 4;
      if (query.position < sequence.q_len && column < v_dim) to[column] = narrow(accum[r][i] * factor);
    }
  }
}
