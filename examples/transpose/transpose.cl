// One work-item moves a tile that fits in the cache.
#include "tilewright.h"

__kernel void transpose(__global const dtype* x, __global dtype* restrict y, int rows, int cols) {
  const int left = get_global_id(0) * TILE_COLS, top = get_global_id(1) * TILE_ROWS;
  for (int col = left; col < min(left + TILE_COLS, cols); col++) {
    for (int row = top; row < min(top + TILE_ROWS, rows); row++) y[(long)col * rows + row] = x[(long)row * cols + col];
  }
}
