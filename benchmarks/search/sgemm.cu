// C = A·B in f32, as a user would write it. A block of BLOCK_X × BLOCK_Y threads stages DEPTH columns of A and DEPTH
// rows of B in shared memory, and each thread keeps TILE_Y × TILE_X sums in registers.
constexpr int ROWS = BLOCK_Y * TILE_Y, COLUMNS = BLOCK_X * TILE_X, THREADS = BLOCK_X * BLOCK_Y;

extern "C" __global__ void sgemm(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float left[DEPTH][ROWS + 1], right[DEPTH][COLUMNS];
  const int thread = threadIdx.y * BLOCK_X + threadIdx.x;
  const long long top = 1ll * blockIdx.y * ROWS, side = 1ll * blockIdx.x * COLUMNS;
  float sums[TILE_Y][TILE_X] = {};
  for (long long start = 0; start < k; start += DEPTH) {
    for (int i = thread; i < ROWS * DEPTH; i += THREADS) {
      const long long row = top + i / DEPTH, along = start + i % DEPTH;
      left[i % DEPTH][i / DEPTH] = row < m && along < k ? a[row * k + along] : 0.f;
    }
    for (int i = thread; i < DEPTH * COLUMNS; i += THREADS) {
      const long long down = start + i / COLUMNS, column = side + i % COLUMNS;
      right[i / COLUMNS][i % COLUMNS] = down < k && column < n ? b[down * n + column] : 0.f;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) {
#pragma unroll
      for (int y = 0; y < TILE_Y; ++y) {
#pragma unroll
        for (int x = 0; x < TILE_X; ++x)
          sums[y][x] += left[i][y * BLOCK_Y + threadIdx.y] * right[i][x * BLOCK_X + threadIdx.x];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int y = 0; y < TILE_Y; ++y) {
#pragma unroll
    for (int x = 0; x < TILE_X; ++x) {
      const long long row = top + y * BLOCK_Y + threadIdx.y, column = side + x * BLOCK_X + threadIdx.x;
      if (row < m && column < n) c[row * n + column] = sums[y][x];
    }
  }
}
