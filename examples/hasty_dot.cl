// A dot product with a fault to find. With HASTY=1 it skips the bounds check, which is right, and faster, whenever
// n is a multiple of ITEMS.
__kernel void partial_sums(__global const float* x, __global const float* y, __global float* partial, int n) {
  const long start = get_global_id(0) * ITEMS;
  float sum = 0;
  for (int i = 0; i < ITEMS; ++i) {
    if (HASTY || start + i < n) sum += x[start + i] * y[start + i];
  }
  partial[get_global_id(0)] = sum;
}

__kernel void total(__global const float* partial, __global float* out, int count) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += partial[i];
  *out = sum;
}
