// C = A·B in f32. Each work-item computes ROWS elements of one column of C.
__kernel void tiled_gemm(__global const float* a, __global const float* b, __global float* c, int m, int n, int k) {
  const int column = get_global_id(0), first_row = get_global_id(1) * ROWS;
  if (column >= n || first_row >= m) return;
  float sums[ROWS] = {0};
  for (int i = 0; i < k; ++i) {
    const float right = b[(long)i * n + column];
    for (int r = 0; r < ROWS; ++r) sums[r] += a[(long)min(first_row + r, m - 1) * k + i] * right;
  }
  for (int r = 0; r < ROWS && first_row + r < m; ++r) c[(long)(first_row + r) * n + column] = sums[r];
}
