// Which tile of the output, and which part of k, a block works on.
// Positions are unsigned, so that a tile may reach past the largest size, 2^31 - 1.
#pragma once
#include "types.cuh"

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

struct StepRange {
  int first, count;
};

// The last parts may be short or empty.
__device__ __forceinline__ StepRange steps_of_part(int part, int steps_per_part, int steps) {
  const int first = part * steps_per_part;
  return {first, max(0, min(steps_per_part, steps - first))};
}
