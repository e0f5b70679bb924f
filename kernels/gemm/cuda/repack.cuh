// A pass before the product: copies an operand of type DATA into rows of type ELEMENT that start on 16-byte boundaries.
// A thread writes 16 bytes; a block covers blockDim.y rows. The matrices of a batch are just more rows.
#pragma once
#include "mbarrier.cuh"
#include "output.cuh"

extern "C" __global__ void __launch_bounds__(256)
    repack(const DATA* __restrict__ from, ELEMENT* __restrict__ to, u64 rows, u32 length, u32 from_ld, u32 to_ld,
           u32 blocks_per_row) {
  constexpr int kCount = 16 / sizeof(ELEMENT);
  launch_dependents();
  const u64 row = u64(blockIdx.x / blocks_per_row) * blockDim.y + threadIdx.y;
  const u32 column = (blockIdx.x % blocks_per_row * blockDim.x + threadIdx.x) * kCount;
  if (row < rows && column < length) {
    Vector<ELEMENT, kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values.at[i] = column + i < length ? convert<ELEMENT>(from[row * from_ld + column + i]) : ELEMENT{};
    }
    *reinterpret_cast<Vector<ELEMENT, kCount>*>(to + row * to_ld + column) = values;
  }
  // The product waits only for the launch before it, so the second repack must outlast the first.
  wait_for_previous_launch();
}

#if TRANSPOSES
// Likewise for tf32 and FP8, which wgmma reads only along k: a block of 32x8 threads turns a square of 64x64 over.
extern "C" __global__ void __launch_bounds__(256)
    transpose(const DATA* __restrict__ from, DATA* __restrict__ to, u32 rows, u32 length, u32 from_ld, u32 to_ld,
              u32 squares_down, u32 squares_across) {
  __shared__ DATA square[64][65];
  launch_dependents();
  const u64 matrix = blockIdx.x / squares_across / squares_down;
  const u32 top = blockIdx.x / squares_across % squares_down * 64, left = blockIdx.x % squares_across * 64;
#pragma unroll
  for (u32 i = 0; i < 16; ++i) {
    const u32 y = threadIdx.y + i / 2 * 8, x = threadIdx.x + i % 2 * 32;
    square[y][x] = top + y < rows && left + x < length ? from[(matrix * rows + top + y) * from_ld + left + x] : DATA{};
  }
  __syncthreads();
#pragma unroll
  for (u32 i = 0; i < 16; ++i) {
    const u32 x = threadIdx.y + i / 2 * 8, y = threadIdx.x + i % 2 * 32;
    if (top + y < rows && left + x < length) to[(matrix * length + left + x) * to_ld + top + y] = square[y][x];
  }
  wait_for_previous_launch();
}
#endif
