// One block normalises one row. Each thread holds up to ITEMS vectors of 16 bytes in registers, so the row is read
// once. A row that is too long for that, or not aligned, is read twice, an element at a time.
#include "tilewright.h"

constexpr int WIDTH = 16 / sizeof(dtype);

union Vector {
  uint4 bits;
  dtype at[WIDTH];
};

__device__ float block_sum(float value) {
  __shared__ float of_warp[THREADS / 32];
  for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[threadIdx.x % (THREADS / 32)];
  for (int lanes = THREADS / 64; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    rmsnorm(const dtype* x, const dtype* w, dtype* y, float* scale, int cols, float eps) {
  x += 1ll * blockIdx.x * cols;
  y += 1ll * blockIdx.x * cols;
  const int vectors = cols / WIDTH;
  const bool in_registers = cols % WIDTH == 0 && vectors <= THREADS * ITEMS;

  Vector row[ITEMS] = {}, weights[ITEMS];
  float sum = 0;
  if (in_registers) {
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      const int vector = i * THREADS + threadIdx.x;
      if (vector < vectors) {
        // STREAM tells the cache that these bytes will not be needed again.
        row[i].bits = STREAM ? __ldcs((const uint4*)x + vector) : __ldg((const uint4*)x + vector);
        weights[i].bits = __ldg((const uint4*)w + vector);
      }
    }
#pragma unroll
    for (int i = 0; i < ITEMS * WIDTH; i++) {
      const float value = to_real(row[i / WIDTH].at[i % WIDTH]);
      sum += value * value;
    }
  } else {
    for (int col = threadIdx.x; col < cols; col += THREADS) sum += to_real(x[col]) * to_real(x[col]);
  }

  const float factor = rsqrtf(block_sum(sum) / cols + eps);
  if (threadIdx.x == 0) scale[blockIdx.x] = factor;

  if (in_registers) {
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      const int vector = i * THREADS + threadIdx.x;
      if (vector < vectors) {
#pragma unroll
        for (int j = 0; j < WIDTH; j++) {
          row[i].at[j] = from_real(to_real(row[i].at[j]) * factor * to_real(weights[i].at[j]));
        }
        ((uint4*)y)[vector] = row[i].bits;
      }
    }
  } else {
    for (int col = threadIdx.x; col < cols; col += THREADS) {
      y[col] = from_real(to_real(x[col]) * factor * to_real(w[col]));
    }
  }
}
