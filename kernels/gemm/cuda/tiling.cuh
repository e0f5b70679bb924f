// Which tile of the output, and which part of k, a block works on.
// Positions are unsigned, so that a tile may reach past the largest size, 2^31 - 1.
#pragma once
#include "groups.cuh"
#include "output.cuh"

struct TilePlace {
  u32 batch, row, column;
};

// Tiles run down a band of rows, then across it, so that those in flight together share their operands in L2.
// Every other band runs backwards, and starts on what the one before it has left there.
__device__ __forceinline__ TilePlace place_tile(u32 index, u32 rows, u32 columns, u32 band) {
  const u32 batch = index / (rows * columns);
  index -= batch * rows * columns;
  const u32 bands_above = index / (band * columns);
  index -= bands_above * band * columns;
  const u32 height = min(band, rows - bands_above * band);
  const u32 across = index / height;
  return {batch, bands_above * band + index % height, bands_above % 2 ? columns - 1 - across : across};
}

// A block's one tile, in the kernels that have a block for each. If GROUPED, `batches` counts the groups, and
// `tile_rows` is the most that any offsets need, so some blocks have no tile.
template <int TileM, int TileN>
struct BlockTile {
  u32 matrix_of_a, matrix_of_b, first_row, first_column, end_row;

  __device__ __forceinline__ BlockTile(u32 m, u32 tile_rows, u32 tile_columns, u32 batches, u32 band,
                                       const int* offsets) {
    const TilePlace at = place_tile(blockIdx.x, tile_rows, tile_columns, band);
    matrix_of_a = matrix_of_b = at.batch, first_row = at.row * TileM, first_column = at.column * TileN, end_row = m;
    if constexpr (GROUPED) {
      const Group group = find_group(offsets, batches, m, TileM, at.row);
      matrix_of_b = group.index, end_row = group.end_row;
      first_row = group.first_row + (at.row - group.first_tile_row) * TileM;
    }
  }

  __device__ bool empty() const { return GROUPED && first_row >= end_row; }

  // The splits' partial sums follow each other like further batches.
  __device__ __forceinline__ Output output(const Output& c, u32 batches) const {
    return GROUPED ? c.group(matrix_of_b, end_row) : c.matrix(u64(blockIdx.y) * batches + matrix_of_a);
  }
};

struct StepRange {
  int first, count;
};

// The last parts may be short or empty.
__device__ __forceinline__ StepRange steps_of_part(int part, int steps_per_part, int steps) {
  const int first = part * steps_per_part;
  return {first, max(0, min(steps_per_part, steps - first))};
}
