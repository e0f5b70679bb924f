// C = A·B through tiles in local memory. A work-item holds two columns of one row.
__kernel void gemm(__global const float* a, __global const float* b, __global float* c, int m, int n, int k) {
  __local float a_tile[TILE][TILE], b_tile[TILE][2 * TILE];
  const int x = get_local_id(0), y = get_local_id(1);
  const int row = get_group_id(1) * TILE + y, column = get_group_id(0) * 2 * TILE + x;
  float left = 0, right = 0;
  for (int start = 0; start < k; start += TILE) {
    a_tile[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
    for (int part = 0; part < 2; ++part) {
      const int own = column + part * TILE;
      b_tile[y][x + part * TILE] = start + y < k && own < n ? b[(start + y) * n + own] : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < TILE; ++i) {
      left += a_tile[y][i] * b_tile[i][x];
      right += a_tile[y][i] * b_tile[i][x + TILE];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (row >= m) return;
  if (column < n) c[row * n + column] = left;
  if (column + TILE < n) c[row * n + column + TILE] = right;
}
