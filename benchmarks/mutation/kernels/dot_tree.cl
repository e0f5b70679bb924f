// A grid-stride loop over vectors, a tree in local memory, and a second launch that adds the groups' sums.
__kernel void partials(__global const float* x, __global const float* y, __global float* partial, int n) {
  __local float sums[GROUP];
  const int item = get_global_id(0), lane = get_local_id(0), stride = get_global_size(0);
  float sum = 0;
  for (int i = item; i < n / 4; i += stride) sum += dot(vload4(i, x), vload4(i, y));
  if (item < n % 4) sum += x[n - 1 - item] * y[n - 1 - item];
  sums[lane] = sum;
  for (int width = GROUP / 2; width > 0; width /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < width) sums[lane] += sums[lane + width];
  }
  if (lane == 0) partial[get_group_id(0)] = sums[0];
}

__kernel void total(__global float* out, __global const float* partial, int count) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += partial[i];
  *out = sum;
}
