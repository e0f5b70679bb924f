// Tiles of Q, K and V in shared memory, and a warp's products on them by mma.sync.
// Macros: QK_WIDTH and V_WIDTH, multiples of 16; and TMA (0 or 1), whether K and V are loaded by warp_tma.cuh.
// Columns past a row's end, and rows past the last, hold zeros.
#pragma once
#include "mma.cuh"
#include "shared.cuh"
#include "softmax.cuh"

// An odd number of 16-byte chunks a row keeps ldmatrix free of bank conflicts at any width.
constexpr int QK_PITCH = 2 * QK_WIDTH + 16, V_PITCH = 2 * V_WIDTH + 16;

// Where rows are whole multiples of 256 bytes, memory is faster when L2 asks for that much at once.
template <bool Wide>
__device__ __forceinline__ void copy_chunk(u32 to, const T* from, int valid_bytes) {
  if constexpr (Wide) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid_bytes)
                 : "memory");
  } else {
    cp_async(to, from, valid_bytes);
  }
}

// Eight neighbouring threads copy a row. `row_at(r)` is its address. Aligned rows are copied asynchronously.
template <int Rows, int Width, int Threads, class RowAt>
__device__ __forceinline__ void load_tile(u32 tile, RowAt row_at, int rows, int columns) {
  const int thread = threadIdx.x % Threads;
#pragma unroll(ALIGNED ? Rows : 1)
  for (int first_row = 0; first_row < Rows; first_row += Threads / 8) {
    const int row = first_row + thread / 8;
    if (Rows % (Threads / 8) && row >= Rows) break;
    const T* from = row_at(row);
#pragma unroll
    for (int first_column = 0; first_column < Width; first_column += 64) {
      const int column = first_column + thread % 8 * 8;
      if (first_column + 64 > Width && column >= Width) break;
      const u32 to = tile + row * (2 * Width + 16) + 2 * column;
      if constexpr (ALIGNED) {
        copy_chunk<Width % 128 == 0>(to, from + column, row < rows && column < columns ? 16 : 0);
      } else {
        store_shared(to, gather_chunk(from + column, row < rows ? columns - column : 0));
      }
    }
  }
}

template <int Rows, int Threads>
__device__ __forceinline__ void load_queries(u32 tile, const Problem& p, const GroupedRows& rows, int first_row) {
  const auto row_at = [&](int row) { return p.q + p.q_row(rows.sequence, rows[first_row + row]) * p.head_dim; };
  load_tile<Rows, QK_WIDTH, Threads>(tile, row_at, rows.count() - first_row, p.head_dim);
}

// One KV head's rows of K, or of a slice of V's columns.
template <int Width>
struct KeyRows {
  const Problem& p;
  const GroupedRows& rows;
  const T* first;  // the first key's row, or with pages the first page's
  i64 step;
  int columns;

  __device__ KeyRows(const Problem& p, const GroupedRows& rows, const T* tensor, int width, int first_column = 0)
      : p(p),
        rows(rows),
        first(tensor + (PAGED ? 0 : p.kv_row(rows.sequence, rows.kv_head, 0)) * width + first_column),
        step(i64(PAGED ? 1 : p.kv_step()) * width),
        columns(width - first_column) {}

  template <int Keys, int Threads>
  __device__ __forceinline__ void load(u32 tile, int first_key) const {
    const T* from = first + (PAGED ? 0 : first_key) * step;
    const auto row_at = [&](int row) {
      return from + (PAGED ? p.kv_row(rows.sequence, rows.kv_head, first_key + row) : row) * step;
    };
    load_tile<Keys, Width, Threads>(tile, row_at, rows.sequence.kv_len - first_key, columns);
  }
};

__device__ __forceinline__ float (&block_of(float* fragment, int index))[4] {
  return *reinterpret_cast<float (*)[4]>(fragment + 4 * index);
}

// A tile of Q in shared memory, as the left operands of mma.sync.
struct SharedQueries {
  u32 address;

  __device__ SharedQueries(u32 tile) : address(tile + threadIdx.x % 16 * QK_PITCH + threadIdx.x % 32 / 16 * 16) {}
  __device__ void get(u32 (&to)[4], int row, int column) const { ldmatrix(to, address + row * QK_PITCH + 2 * column); }
};

// Where a lane points ldmatrix in a tile of keys. With TMA, the tile is a row of panels, each 64 columns wide and
// swizzled by 128 bytes.
template <int Pitch>
struct KeyTileAddress {
  u32 tile, own;

  __device__ KeyTileAddress(u32 tile, int row, int chunk)
      : tile(tile), own(TMA ? swizzled(row * 128 + chunk * 16) : row * Pitch + chunk * 16) {}

  __device__ u32 at(int key, int column) const {
    if constexpr (!TMA) return tile + own + key * Pitch + 2 * column;
    return tile + (own ^ column % 64 * 2) + (column / 64 * KEYS + key) * 128;
  }
};

// s = Q K^T, for Tiles fragments of 16 rows and 2 N keys.
template <int Tiles, int N, class Queries>
__device__ __forceinline__ void multiply_keys(float (&s)[Tiles][N], const Queries& queries, u32 k_tile) {
  const int lane = threadIdx.x % 32;
  const KeyTileAddress<QK_PITCH> keys(k_tile, lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
  for (int i = 0; i < Tiles * N; ++i) s[i / N][i % N] = 0;
#pragma unroll
  for (int column = 0; column < QK_WIDTH; column += 16) {
    u32 a[Tiles][4], b[4];
#pragma unroll
    for (int t = 0; t < Tiles; ++t) queries.get(a[t], 16 * t, column);
#pragma unroll
    for (int key = 0; key < 2 * N; key += 16) {
      ldmatrix(b, keys.at(key, column));
#pragma unroll
      for (int t = 0; t < Tiles; ++t) {
        mma<T>(block_of(s[t], key / 8), a[t], b[0], b[1]);
        mma<T>(block_of(s[t], key / 8 + 1), a[t], b[2], b[3]);
      }
    }
  }
}

// accum += weights V.
template <int Tiles, int Steps>
__device__ __forceinline__ void multiply_values(float (&accum)[Tiles][V_WIDTH / 2],
                                                const u32 (&weights)[Tiles][Steps][4], u32 v_tile) {
  const int lane = threadIdx.x % 32;
  const KeyTileAddress<V_PITCH> values(v_tile, lane % 16, lane / 16);
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
#pragma unroll
    for (int column = 0; column < V_WIDTH; column += 16) {
      u32 b[4];
      ldmatrix<true>(b, values.at(16 * step, column));
#pragma unroll
      for (int t = 0; t < Tiles; ++t) {
        mma<T>(block_of(accum[t], column / 8), weights[t][step], b[0], b[1]);
        mma<T>(block_of(accum[t], column / 8 + 1), weights[t][step], b[2], b[3]);
      }
    }
  }
}

// Turns the dot products of a thread's two rows into scores. The mask comes straight from global memory.
struct RowScoring {
  KeyRange seen[2];
  float slope[2];
  const Mask* mask[2];

  __device__ void reset(const Problem& p, const GroupedRows& rows, int fragment_row) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Query query = rows[fragment_row + threadIdx.x % 32 / 4 + 8 * row];
      seen[row] = p.keys_seen(rows.sequence, query.position);
      slope[row] = p.slope(query.head);
      mask[row] = p.mask_row(rows.sequence, query);
    }
  }

  template <int N>
  __device__ __forceinline__ void apply(const Problem& p, float (&s)[N], int first_key) const {
    const int own_key = first_key + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < (SCORED ? N : 0); ++i) {
      const bool biased = MASK && column_of(i) < p.kv_len - own_key;
      s[i] = p.score(s[i], biased ? bias_of((mask[row_of(i)] + own_key)[column_of(i)]) : 0.0f, slope[row_of(i)]);
    }
    if (first_key + 2 * N > seen[0].end || (WINDOW && first_key < seen[1].begin)) {
      hide_unseen(s, first_key, seen[0], seen[1]);
    }
  }
};
