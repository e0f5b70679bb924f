// GEMM on Intel's matrix units. A group computes BM × BN of C from 16-bit tiles in local memory, BK steps at a time;
// f32 data become f16 on the way there. Each sub-group keeps TM × TN accumulators, as fragments of 8 rows × SUB_GROUP
// columns.
#define LANES 1
#define SUB_GROUPS_N (BN / TN)
#define GROUP (BM / TM * SUB_GROUPS_N * SUB_GROUP)
#include "matrix.clh"
#include "staging.clh"

#define PITCH (BK + 2)  // an odd number of words, so that a sub-group's columns lie in different banks
#define DOWN (TM / MATRIX_ROWS)
#define ACROSS (TN / SUB_GROUP)
#define FOR_TILE(row, column) \
  UNROLL for (int row = 0; row < DOWN; ++row) UNROLL for (int column = 0; column < ACROSS; ++column)

INLINE void place(__local input_t* tile, const element_t* fetched, operand_t operand) {
  UNROLL for (int index = 0; index < FETCHED(operand.side); ++index) {
    const int2 at = place_of(operand, index);
    tile[at.x * PITCH + at.y] = input_of(fetched[index]);
  }
}

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1), intel_reqd_sub_group_size(SUB_GROUP))) void gemm_xmx(
    INPUT_PARAMETERS, OUTPUT_PARAMETERS) {
  __local input_t tile_a[BM * PITCH] __attribute__((aligned(4))), tile_b[BN * PITCH] __attribute__((aligned(4)));
  const block_t block = own_block(INPUT_ARGUMENTS);
  if (GROUPED && block.a.sides_left <= 0) return;
  const int top = get_sub_group_id() / SUB_GROUPS_N * TM, left = get_sub_group_id() % SUB_GROUPS_N * TN;

  float8 accum[DOWN][ACROSS] = {0};
  NO_UNROLL for (long front = 0; front < (long)k + BK; front += BK) {
    element_t next_a[FETCHED(BM)], next_b[FETCHED(BN)];
    fetch(next_a, block.a, front, k);
    fetch(next_b, block.b, front, k);
    if (front > 0) {
      NO_UNROLL for (int step = 0; step < BK; step += MATRIX_DEPTH) {
        left_t lefts[DOWN];
        right_t rights[ACROSS];
        UNROLL for (int row = 0; row < DOWN; ++row) {
          lefts[row] = load_left(tile_a + (top + row * MATRIX_ROWS) * PITCH + step, PITCH);
        }
        UNROLL for (int column = 0; column < ACROSS; ++column) {
          rights[column] = load_right(tile_b + (left + column * SUB_GROUP) * PITCH + step, PITCH);
        }
        FOR_TILE(row, column) accum[row][column] = matrix_mad(lefts[row], rights[column], accum[row][column]);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    place(tile_a, next_a, block.a);
    place(tile_b, next_b, block.b);
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  FOR_TILE(row, column) {
    const int x = left + column * SUB_GROUP + get_sub_group_local_id();
    float each[MATRIX_ROWS];
    vstore8(accum[row][column], 0, each);
    UNROLL for (int within = 0; within < MATRIX_ROWS; ++within) {
      const int y = top + row * MATRIX_ROWS + within;
      if (y < block.a.sides_left && x < block.b.sides_left) {
store_output(OUTPUT_ARGUMENTS, block.top + y, block.left + x, each[within], 1);
}
    }
  }
}
