// C = A·B from f16, summed in f32. A block stages TILE × DEPTH of A and DEPTH × TILE of B in dynamic shared memory,
// and each of its TILE × TILE/ROWS threads computes ROWS elements of one column.
#include <cuda_fp16.h>

extern "C" __global__ void shared_gemm(const __half* a, const __half* b, __half* c, int m, int n, int k) {
  extern __shared__ float staged[];
  float *left = staged, *right = staged + TILE * DEPTH;
  const long long top = 1ll * blockIdx.y * TILE, side = 1ll * blockIdx.x * TILE;
  float sums[ROWS] = {};
  for (long long start = 0; start < k; start += DEPTH) {
    for (int i = threadIdx.y * TILE + threadIdx.x; i < TILE * DEPTH; i += TILE * TILE / ROWS) {
      const long long row = top + i / DEPTH, along = start + i % DEPTH;
      const long long down = start + i / TILE, column = side + i % TILE;
      left[i] = row < m && along < k ? __half2float(a[row * k + along]) : 0.f;
      right[i] = down < k && column < n ? __half2float(b[down * n + column]) : 0.f;
    }
    __syncthreads();
    for (int i = 0; i < DEPTH; ++i) {
      for (int r = 0; r < ROWS; ++r)
        sums[r] += left[(threadIdx.y * ROWS + r) * DEPTH + i] * right[i * TILE + threadIdx.x];
    }
    __syncthreads();
  }
  for (int r = 0; r < ROWS; ++r) {
    const long long row = top + threadIdx.y * ROWS + r, column = side + threadIdx.x;
    if (row < m && column < n) c[row * n + column] = __float2half(sums[r]);
  }
}
