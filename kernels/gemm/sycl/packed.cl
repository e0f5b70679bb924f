// GEMM for CPUs. A task is a block of C, block_m × block_n, which one worker computes block_k steps at a time:
// it packs that block of B into panels of NR columns, which stay in L2, then packs a few rows of A, which stay in L1,
// and runs the register tile along them. Packing widens, transposes and pads, so there is one inner loop for all cases.
// Between blocks of k the sums rest in the worker's own memory, at full precision and in the order of their use.
#include "cpu.clh"
#include "dequantize.clh"
#include "epilogue.clh"
#include "groups.clh"

#define STEPS_AHEAD 6

#if TRANS_A
// A is packed several panels at a time, to use whole cache lines of it.
#define A_ROWS (A_PANELS * MR)
#define A_ROW_STRIDE 1
#define A_STEP_STRIDE MR
#else
#define A_ROWS MR
#define A_ROW_STRIDE A_PITCH
#define A_STEP_STRIDE 1
#endif

// Rows past the edge repeat the last one. Their sums are never stored.
INLINE void pack_a(__global real_t* to, const __global element_t* a, long lda, int rows, int depth) {
#if TRANS_A
  NO_UNROLL for (int step = 0; step < depth; ++step, a += lda) {
    NO_UNROLL for (int first = 0; first < rows; first += MR) {
      __global real_t* panel = to + first * A_PITCH + step * MR;
      if (first + (MR + LANES - 1) / LANES * LANES <= rows) {  // the surplus lanes are overwritten by the next step
        UNROLL for (int at = 0; at < MR; at += LANES) VSTORE(load_lanes(a + first + at), panel + at);
      } else {
        UNROLL for (int row = 0; row < MR; ++row) panel[row] = widen(a[min(first + row, rows - 1)]);
      }
    }
  }
#else
  NO_UNROLL for (int row = 0; row < MR; ++row) {
    load_row((__global lanes_t*)(to + row * A_PITCH), a + min(row, rows - 1) * lda, depth);
  }
#endif
}

INLINE void pack_b(__global lanes_t* to, long panel_vectors, const __global element_t* b, long ldb, int columns,
                   int depth) {
  const int panels = ceil_div(columns, NR);
#if TRANS_B
  NO_UNROLL for (int vector = 0; vector < panels * NV; ++vector) {
    long starts[LANES];
    UNROLL for (int lane = 0; lane < LANES; ++lane) starts[lane] = min(vector * LANES + lane, columns - 1) * ldb;
    load_columns(to + vector / NV * panel_vectors + vector % NV, b, starts, depth);
  }
#else
  NO_UNROLL for (int step = 0; step < depth; ++step, b += ldb) {
    NO_UNROLL for (int panel = 0; panel < panels; ++panel) {
      // A core's own prefetcher does not follow short rows that lie far apart.
      prefetch_lines(b + STEPS_AHEAD * ldb + panel * NR, NR * sizeof(element_t));
      UNROLL for (int vector = 0; vector < NV; ++vector) {
        const int column = panel * NR + vector * LANES;
        to[panel * panel_vectors + step * NV + vector] = load_up_to(b + column, columns - column);
      }
    }
  }
#endif
}

INLINE void store_tile(OUTPUT_PARAMETERS, long top, long left, const __global lanes_t* accum, int rows, int columns) {
  NO_UNROLL for (int row = 0; row < min(rows, MR); ++row) {
    NO_UNROLL for (int column = 0; column < min(columns, NR); column += LANES) {
      store_output(OUTPUT_ARGUMENTS, top + row, left + column, accum[row * NV + column / LANES], columns - column);
    }
  }
}

// The stored rows of A that will be packed next. Each register tile prefetches its share of them.
typedef struct {
  const __global element_t* row;
  long leading;
  int rows, length, share;
} upcoming_t;

INLINE upcoming_t upcoming(const __global element_t* corner, long leading, int rows, int length, int tiles) {
  return (upcoming_t){corner, leading, length > 0 ? rows : 0, length, ceil_div(rows, tiles)};
}

INLINE void prefetch_share(upcoming_t* next) {
  NO_UNROLL for (int done = 0; done < next->share && next->rows > 0; ++done, --next->rows, next->row += next->leading) {
    prefetch_lines(next->row, next->length * sizeof(element_t) + LINE_BYTES - 1);
  }
}

WORKER void gemm_packed(const __global element_t* a, const __global element_t* b, int m, int n, int k, long lda,
                        long ldb, const __global int* offsets, int groups, OUTPUT_PARAMETERS, int batch, int blocks_m,
                        int block_m, int block_n, int block_k,
                        __global real_t* memory, long worker_reals, __global uint* counter) {
  const long panel_vectors = (block_k + LANES + 1) * NV;  // an odd length spreads the panels over the cache's sets
  __global real_t* packed_a = memory + get_group_id(0) * worker_reals;
  __global lanes_t* packed_b = (__global lanes_t*)(packed_a + A_ROWS * A_PITCH);
  __global lanes_t* resting = packed_b + block_n / NR * panel_vectors;
  const long a_row = TRANS_A ? 1 : lda, a_step = TRANS_A ? lda : 1;
  const long b_column = TRANS_B ? ldb : 1, b_step = TRANS_B ? 1 : ldb;

  const long blocks_n = ceil_div(n, block_n), tasks = blocks_n * blocks_m * batch;
  for (long task = get_group_id(0); task < tasks; task = next_task(counter, tasks)) {
    const long matrix = task / (blocks_m * blocks_n);
    const rows_t own = rows_of_tile(matrix, task / blocks_n % blocks_m, block_m, m, offsets, groups);
    if (own.first >= own.end) continue;
    const long top = own.first, left = task % blocks_n * block_n;
    const int rows = min((long)block_m, own.end - top), columns = min((long)block_n, n - left);
    const int panels = ceil_div(columns, NR);
    const __global element_t* own_a = a + matrix * (TRANS_A ? k : m) * lda + top * a_row;
    const __global element_t* own_b = b + own.matrix_of_b * (TRANS_B ? n : k) * ldb + left * b_column;

    for (long front = 0; front < k; front += block_k, own_a += block_k * a_step, own_b += block_k * b_step) {
      const int depth = min((long)block_k, k - front);
      pack_b(packed_b, panel_vectors, own_b, ldb, columns, depth);
      upcoming_t next_a;
      __global lanes_t* rest = resting;
      for (int row = 0; row < rows; row += MR) {
        if (row % A_ROWS == 0) {
          pack_a(packed_a, own_a + row * a_row, lda, min(A_ROWS, rows - row), depth);
          const int next_rows = min(A_ROWS, rows - row - A_ROWS);
          next_a = upcoming(own_a + (row + A_ROWS) * a_row, lda, TRANS_A ? depth : next_rows,
                            TRANS_A ? next_rows : depth, A_ROWS / MR * panels);
        }
        const __global lanes_t* panel = packed_b;
        for (int column = 0; column < columns; column += NR, panel += panel_vectors) {
          prefetch_share(&next_a);
          lanes_t accum[MR][NV];
          FOR_TILE(r, v) accum[r][v] = 0;
          multiply_tile(accum, packed_a + row % A_ROWS * A_PITCH, A_ROW_STRIDE, A_STEP_STRIDE, panel, depth, true);
          if (front > 0) FOR_TILE(r, v) accum[r][v] += rest[r * NV + v];
          FOR_TILE(r, v) rest[r * NV + v] = accum[r][v];
          if (front + depth == k) {
store_tile(OUTPUT_ARGUMENTS, matrix * m + top + row, left + column, rest, rows - row, columns - column);
}
          if (k > block_k) rest += MR * NV;
        }
      }
    }
  }
}
