// One work-item computes a tile of TILE_Y rows and TILE_X columns.
#include "tilewright.h"

__kernel void stencil(__global const dtype* x, __global dtype* restrict y, int h, int w, float rate) {
  const int left = get_global_id(0) * TILE_X, top = get_global_id(1) * TILE_Y, pitch = w + 2;
  for (int row = top; row < min(top + TILE_Y, h); row++) {
    __global const dtype* in = x + (long)(row + 1) * pitch + 1;
    for (int col = left; col < min(left + TILE_X, w); col++) {
      const float centre = to_real(in[col]);
      const float around =
          to_real(in[col - pitch]) + to_real(in[col + pitch]) + to_real(in[col - 1]) + to_real(in[col + 1]);
      y[(long)row * w + col] = from_real(centre + rate * (around - 4 * centre));
    }
  }
}
