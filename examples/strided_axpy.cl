// y = 2.5 * x + y, over views of one axis with any start and step. Each work-item updates EACH elements.
__kernel void strided_axpy(__global const float* x, __global float* y, long n, long x_start, long x_step, long y_start,
                           long y_step) {
  const long first = get_group_id(0) * get_local_size(0) * EACH + get_local_id(0);
  for (int turn = 0; turn < EACH; ++turn) {
    const long i = first + turn * get_local_size(0);
    if (i < n) y[y_start + i * y_step] += 2.5f * x[x_start + i * x_step];
  }
}
