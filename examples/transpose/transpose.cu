// A block moves a square tile through shared memory, so that both its loads and its stores are coalesced.
// PAD puts the elements of a tile's column into different banks.
#include "tilewright.h"

extern "C" __global__ void transpose(const dtype* __restrict__ x, dtype* __restrict__ y, int rows, int cols) {
  __shared__ dtype tile[TILE][TILE + PAD];
  const int left = blockIdx.x * TILE, top = blockIdx.y * TILE, lane = threadIdx.x;
#pragma unroll
  for (int i = 0; i < TILE; i += STEP) {
    const int row = i + threadIdx.y;
    if (top + row < rows && left + lane < cols) tile[row][lane] = x[1ll * (top + row) * cols + left + lane];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < TILE; i += STEP) {
    const int col = i + threadIdx.y;
    if (left + col < cols && top + lane < rows) y[1ll * (left + col) * rows + top + lane] = tile[lane][col];
  }
}
