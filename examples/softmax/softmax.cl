// One work-item takes ROWS rows, in three passes each: the maximum, the sum, and the quotients. It keeps LANES maxima
// and sums, which the compiler turns into vector registers.
#include "tilewright.h"

__kernel void softmax(__global const dtype* x, __global dtype* restrict y, int rows, int cols) {
  const int first = get_global_id(0) * ROWS, whole = cols - cols % LANES;
  for (int row = first; row < min(first + ROWS, rows); row++) {
    __global const dtype* in = x + (long)row * cols;
    float lanes[LANES], highest = -INFINITY, sum = 0;

    for (int i = 0; i < LANES; i++) lanes[i] = -INFINITY;
    for (int col = 0; col < whole; col += LANES) {
      for (int i = 0; i < LANES; i++) lanes[i] = max(lanes[i], to_real(in[col + i]));
    }
    for (int col = whole; col < cols; col++) highest = max(highest, to_real(in[col]));
    for (int i = 0; i < LANES; i++) highest = max(highest, lanes[i]);

    for (int i = 0; i < LANES; i++) lanes[i] = 0;
    for (int col = 0; col < whole; col += LANES) {
      for (int i = 0; i < LANES; i++) lanes[i] += exp(to_real(in[col + i]) - highest);
    }
    for (int col = whole; col < cols; col++) sum += exp(to_real(in[col]) - highest);
    for (int i = 0; i < LANES; i++) sum += lanes[i];

    for (int col = 0; col < cols; col++) y[(long)row * cols + col] = from_real(exp(to_real(in[col]) - highest) / sum);
  }
}
