// One block takes one row. Each thread holds up to ITEMS vectors of 16 bytes in registers, so the row is read once.
// A row that is too long for that, or not aligned, is read three times, an element at a time.
#include "tilewright.h"

constexpr int WIDTH = 16 / sizeof(dtype);
constexpr float LOWEST = -3.4028235e38f;

union Vector {
  uint4 bits;
  dtype at[WIDTH];
};

// Each kind of `combine` instantiates a shared array of its own, so two reductions need no barrier between them.
template <class Combine>
__device__ float block_reduce(float value, Combine combine) {
  __shared__ float of_warp[THREADS / 32];
  for (int lanes = 16; lanes; lanes /= 2) value = combine(value, __shfl_xor_sync(~0u, value, lanes));
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[threadIdx.x % (THREADS / 32)];
  for (int lanes = THREADS / 64; lanes; lanes /= 2) value = combine(value, __shfl_xor_sync(~0u, value, lanes));
  return value;
}

extern "C" __global__ void __launch_bounds__(THREADS) softmax(const dtype* x, dtype* y, int cols) {
  x += 1ll * blockIdx.x * cols;
  y += 1ll * blockIdx.x * cols;
  const auto larger = [](float a, float b) { return fmaxf(a, b); };
  const auto plus = [](float a, float b) { return a + b; };
  const int vectors = cols / WIDTH;
  float highest = LOWEST, sum = 0;

  if (cols % WIDTH || vectors > THREADS * ITEMS) {
    for (int col = threadIdx.x; col < cols; col += THREADS) highest = fmaxf(highest, to_real(x[col]));
    highest = block_reduce(highest, larger);
    for (int col = threadIdx.x; col < cols; col += THREADS) sum += __expf(to_real(x[col]) - highest);
    const float factor = 1 / block_reduce(sum, plus);
    for (int col = threadIdx.x; col < cols; col += THREADS)
      y[col] = from_real(__expf(to_real(x[col]) - highest) * factor);
    return;
  }

  Vector row[ITEMS];
  float values[ITEMS][WIDTH];
#pragma unroll
  for (int i = 0; i < ITEMS; i++) {
    const int vector = i * THREADS + threadIdx.x;
    // STREAM tells the cache that these bytes will not be needed again.
    if (vector < vectors) row[i].bits = STREAM ? __ldcs((const uint4*)x + vector) : __ldg((const uint4*)x + vector);
  }
#pragma unroll
  for (int i = 0; i < ITEMS; i++) {
    if (i * THREADS + threadIdx.x < vectors) {
#pragma unroll
      for (int j = 0; j < WIDTH; j++) highest = fmaxf(highest, values[i][j] = to_real(row[i].at[j]));
    }
  }
  highest = block_reduce(highest, larger);
#pragma unroll
  for (int i = 0; i < ITEMS; i++) {
    if (i * THREADS + threadIdx.x < vectors) {
#pragma unroll
      for (int j = 0; j < WIDTH; j++) sum += values[i][j] = __expf(values[i][j] - highest);
    }
  }
  const float factor = 1 / block_reduce(sum, plus);
#pragma unroll
  for (int i = 0; i < ITEMS; i++) {
    if (i * THREADS + threadIdx.x < vectors) {
#pragma unroll
      for (int j = 0; j < WIDTH; j++) row[i].at[j] = from_real(values[i][j] * factor);
      ((uint4*)y)[i * THREADS + threadIdx.x] = row[i].bits;
    }
  }
}
