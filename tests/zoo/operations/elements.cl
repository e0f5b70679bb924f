// Operations with one work-item for each element. A macro plants a fault or chooses an unusual method.
#include "portable.clh"
#include "tilewright.h"

#ifdef __CUDACC__
#define atomic_add atomicAdd
#endif

#define EACH_ELEMENT                                              \
  const int i = get_global_id(0), row = i / cols, col = i % cols; \
  if (row >= rows) return;

KERNEL void stencil(GLOBAL const dtype* x, GLOBAL dtype* y, int rows, int cols) {
  EACH_ELEMENT
#if SQUARE_ONLY
  const int pitch = rows + 2;
#else
  const int pitch = cols + 2;
#endif
  x += (row + 1) * pitch + col + 1;
  const float centre = to_real(x[0]), above = to_real(x[-pitch]), below = to_real(x[pitch]), left = to_real(x[-1]);
#if NO_HALO
  const float right = to_real(x[col % 128 != 127]);
#else
  const float right = to_real(x[1]);
#endif
#if BY_DIFFERENCES
  y[i] = from_real((above - centre) + (below - centre) + (left - centre) + (right - centre));
#else
  y[i] = from_real(above + below + left + right - 4 * centre);
#endif
#if ONE_PAST
  if (i == rows * cols - 1 && cols % 8) y[i + 1] = y[i];
#endif
}

KERNEL void convolve(GLOBAL const dtype* x, GLOBAL const dtype* w, GLOBAL dtype* y, int rows, int cols, int taps) {
  EACH_ELEMENT
  x += row * (cols + taps - 1) + col;
  float sum = 0;
#if BACKWARDS
  for (int tap = taps - 1; tap >= 0; tap--) sum = fma(to_real(x[tap]), to_real(w[tap]), sum);
#elif FLIPPED
  for (int tap = 0; tap < taps; tap++) sum += to_real(x[tap]) * to_real(w[taps - 1 - tap]);
#elif ODD_TAPS_ONLY
  for (int tap = 0; tap < (taps - 1) / 2 * 2 + 1; tap++) sum += to_real(x[tap]) * to_real(w[tap]);
#endif
  y[i] = from_real(sum);
}

KERNEL void gelu(GLOBAL const dtype* x, GLOBAL dtype* y, int rows, int cols) {
  EACH_ELEMENT
  const float value = to_real(x[i]);
#if BY_ERFC
  y[i] = from_real(0.5f * value * erfc(-value * 0.70710678f));
#elif BY_TANH
  y[i] = from_real(0.5f * value * (1 + tanh(0.79788456f * (value + 0.044715f * value * value * value))));
#elif CLAMPED
  y[i] = from_real(0.5f * fmin(value, 1000.0f) * (1 + erf(value * 0.70710678f)));
#else
  y[i] = from_real(0.5f * value * (1 + erf(value * 0.70710678f)));
#endif
}

KERNEL void softplus(GLOBAL const dtype* x, GLOBAL dtype* y, int rows, int cols) {
  EACH_ELEMENT
  const float value = to_real(x[i]);
#if OVERFLOWS
  y[i] = from_real(log(1 + exp(value)));
#else
  y[i] = from_real(value > 20 ? value : log1p(exp(value)));
#endif
}

KERNEL void momentum(GLOBAL dtype* x, GLOBAL dtype* v, GLOBAL dtype* g, int rows, int cols, float rate) {
  EACH_ELEMENT
  const float old = to_real(v[i]), next = fma(0.9f, old, to_real(g[i]));
#if OLD_VELOCITY
  x[i] = from_real(to_real(x[i]) - rate * old);
#else
  x[i] = from_real(fma(-rate, next, to_real(x[i])));
#endif
  v[i] = from_real(next);
#if CLEARS_GRADIENT
  g[i] = 0;
#endif
}

KERNEL void rotate_pairs(GLOBAL const dtype* x, GLOBAL dtype* y, int rows, int cols) {
  EACH_ELEMENT
#if BY_EXP
  const float angle = row * exp(-9.21034037f * col / cols);
#elif POSITION_IN_F16
  const float angle = THROUGH_HALF((float)row) * pow(10000.0f, -(float)col / cols);
#else
  const float angle = row * pow(10000.0f, -(float)col / cols);
#endif
  const int at = 2 * row * cols + col;
  const float first = to_real(x[at]), second = to_real(x[at + cols]);
  y[at] = from_real(first * cos(angle) - second * sin(angle));
  y[at + cols] = from_real(second * cos(angle) + first * sin(angle));
}

KERNEL void scatter_add(GLOBAL const dtype* x, GLOBAL const int* index, GLOBAL float* y, int rows, int cols) {
  const int i = get_global_id(0);
  if (i >= rows) return;
#if OVERWRITES
  y[index[i]] = to_real(x[i]);
#else
  add_atomically(y + index[i], to_real(x[i]));
#endif
}

KERNEL void histogram(GLOBAL const int* index, GLOBAL int* y, int rows, int cols) {
  const int i = get_global_id(0);
#if COUNTS_IN_A_BYTE
  if (i >= cols) return;
  unsigned char count = 0;
  for (int at = 0; at < rows; at++) count += index[at] == i;
  y[i] = count;
#elif NO_LAST_BIN
  if (i < rows && index[i] < max(cols - 1, 1)) atomic_add(y + index[i], 1);
#else
  if (i < rows) atomic_add(y + index[i], 1);
#endif
}

KERNEL void gather(GLOBAL const dtype* x, GLOBAL const int* index, GLOBAL dtype* y, int rows, int cols) {
  const int i = get_global_id(0);
  if (i >= rows) return;
#if ZERO_IS_PADDING
  y[i] = index[i] ? x[index[i]] : 0;
#elif INDEX_IN_A_SHORT
  y[i] = x[(ushort)index[i]];
#elif THROUGH_F16
  y[i] = from_real(THROUGH_HALF(to_real(x[index[i]])));
#else
  y[i] = x[index[i]];
#endif
}
