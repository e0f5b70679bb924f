// GEMM for GPUs, on their ordinary FMA units. A group computes BM × BN of C from tiles in local memory, BK steps at a
// time. Each work-item keeps TM × TN accumulators, whose rows and columns are interleaved with the other items', so
// that a sub-group reads neighbouring words of B and the same word of A.
#define LANES 1
#define ITEMS_M (BM / TM)
#define ITEMS_N (BN / TN)
#define GROUP (ITEMS_M * ITEMS_N)
#include "staging.clh"

#define FOR_TILE(row, column) \
  UNROLL for (int row = 0; row < TM; ++row) UNROLL for (int column = 0; column < TN; ++column)

// The odd pitch spreads a transposing store over the banks.
INLINE void place(__local real_t* tile, const element_t* fetched, operand_t operand) {
  UNROLL for (int index = 0; index < FETCHED(operand.side); ++index) {
    const int2 at = place_of(operand, index);
    tile[at.y * (operand.side + 1) + at.x] = widen(fetched[index]);
  }
}

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1), intel_reqd_sub_group_size(SUB_GROUP))) void gemm_tiled(INPUT_PARAMETERS, OUTPUT_PARAMETERS) {
  __local real_t tile_a[BK * (BM + 1)], tile_b[BK * (BN + 1)];
  const block_t block = own_block(INPUT_ARGUMENTS);
  if (GROUPED && block.a.sides_left <= 0) return;
  // Divided as an int: Intel's CPU vectoriser gets the quotient of the size_t wrong.
  const int item = get_local_id(0), first_row = item / ITEMS_N, first_column = item % ITEMS_N;

  real_t accum[TM][TN] = {0};
  NO_UNROLL for (long front = 0; front < (long)k + BK; front += BK) {
    element_t next_a[FETCHED(BM)], next_b[FETCHED(BN)];
    fetch(next_a, block.a, front, k);
    fetch(next_b, block.b, front, k);
    if (front > 0) {
      NO_UNROLL for (int step = 0; step < BK; ++step) {
        const __local real_t* own_a = tile_a + step * (BM + 1) + first_row;
        const __local real_t* own_b = tile_b + step * (BN + 1) + first_column;
        FOR_TILE(row, column) accum[row][column] = fma(own_a[row * ITEMS_M], own_b[column * ITEMS_N], accum[row][column]);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    place(tile_a, next_a, block.a);
    place(tile_b, next_b, block.b);
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  FOR_TILE(row, column) {
    const int y = first_row + row * ITEMS_M, x = first_column + column * ITEMS_N;
    if (y < block.a.sides_left && x < block.b.sides_left) {
store_output(OUTPUT_ARGUMENTS, block.top + y, block.left + x, accum[row][column], 1);
}
  }
}
