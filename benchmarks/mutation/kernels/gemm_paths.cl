// C = A·Bᵀ, two rows to a work-item: in vectors where the shape is aligned, and otherwise unrolled with a tail.
__kernel void gemm(__global const float* a, __global const float* b, __global float* c, int m, int n, int k) {
  const int column = get_global_id(0), row = 2 * get_global_id(1);
  if (column >= n) return;
  b += column * k;
  if (m % 2 == 0 && k % 16 == 0) {
    float8 upper = 0, lower = 0;
    for (int i = 0; i < k / 8; i += 2) {
      upper += vload8(i, a + row * k) * vload8(i, b) + vload8(i + 1, a + row * k) * vload8(i + 1, b);
      lower += vload8(i, a + row * k + k) * vload8(i, b) + vload8(i + 1, a + row * k + k) * vload8(i + 1, b);
    }
    c[row * n + column] = dot(upper.lo + upper.hi, (float4)(1));
    c[row * n + n + column] = dot(lower.lo + lower.hi, (float4)(1));
    return;
  }
  for (int own = row; own < min(row + 2, m); ++own) {
    __global const float* line = a + own * k;
    float sum = 0;
    int i = 0;
    for (; i + 4 <= k; i += 4) sum += dot(vload4(0, line + i), vload4(0, b + i));
    if (k % 4 == 3) sum += line[i + 2] * b[i + 2];
    if (k % 4 >= 2) sum += line[i + 1] * b[i + 1];
    if (k % 4 != 0) sum += line[i] * b[i];
    c[own * n + column] = sum;
  }
}
