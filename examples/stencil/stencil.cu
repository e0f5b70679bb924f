// A block computes BLOCK_Y * TILE_Y rows and BLOCK_X * TILE_X columns. A thread walks down TILE_Y rows in each of
// TILE_X columns, and keeps the two cells that the next row needs. Its columns lie BLOCK_X apart, so loads are
// coalesced.
#include "tilewright.h"

extern "C" __global__ void __launch_bounds__(BLOCK_X* BLOCK_Y)
    stencil(const dtype* __restrict__ x, dtype* __restrict__ y, int h, int w, float rate) {
  const int top = (blockIdx.y * BLOCK_Y + threadIdx.y) * TILE_Y, pitch = w + 2;
#pragma unroll
  for (int i = 0; i < TILE_X; i++) {
    const int col = (blockIdx.x * TILE_X + i) * BLOCK_X + threadIdx.x;
    if (col >= w || top >= h) return;
    const dtype* in = x + (top + 1ll) * pitch + col + 1;
    float above = to_real(in[-pitch]), centre = to_real(in[0]);
#pragma unroll
    for (int row = top; row < top + TILE_Y; row++, in += pitch) {
      if (row >= h) break;
      const float below = to_real(in[pitch]);
      y[1ll * row * w + col] =
          from_real(centre + rate * (above + below + to_real(in[-1]) + to_real(in[1]) - 4 * centre));
      above = centre, centre = below;
    }
  }
}
