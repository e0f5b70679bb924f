// A hard sigmoid of a, times the sigmoid of b, in rows. Each work-item takes every GROUP-th column of its row.
__kernel void apply(__global const float* a, __global const float* b, __global float* c, int rows, int columns) {
  const int row = get_global_id(1);
  if (row >= rows) return;
  for (int column = get_local_id(0); column < columns; column += GROUP) {
    const int at = row * columns + column;
    const float clamped = a[at] < -3 ? 0 : a[at] > 3 ? 6 : a[at] + 3;
    const float power = exp(-fabs(b[at]));
    c[at] = clamped * (b[at] >= 0 ? 1 : power) / (1 + power);
  }
}
