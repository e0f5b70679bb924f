// One work-item normalises ROWS rows. It keeps SUMS partial sums, which the compiler turns into vector registers.
#include "tilewright.h"

__kernel void rmsnorm(__global const dtype* x, __global const dtype* w, __global dtype* restrict y,
                      __global float* scale, int rows, int cols, float eps) {
  const int first = get_global_id(0) * ROWS;
  for (int row = first; row < min(first + ROWS, rows); row++) {
    const long start = (long)row * cols;
    float sums[SUMS] = {0};
    int col = 0;
    for (; col + SUMS <= cols; col += SUMS) {
      for (int i = 0; i < SUMS; i++) sums[i] += to_real(x[start + col + i]) * to_real(x[start + col + i]);
    }
    float sum = 0;
    for (; col < cols; col++) sum += to_real(x[start + col]) * to_real(x[start + col]);
    for (int i = 0; i < SUMS; i++) sum += sums[i];

    const float factor = 1 / sqrt(sum / cols + eps);
    scale[row] = factor;
    for (col = 0; col < cols; col++) y[start + col] = from_real(to_real(x[start + col]) * factor * to_real(w[col]));
  }
}
