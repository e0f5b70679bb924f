// A work-item for each element of a GEMM in layout nt, with FP8, an epilogue or groups, and a bf16 result.
// FP8, SCALE, BIAS, ACTIVATION, RESIDUAL and GROUPED describe the problem. Each other macro plants one fault or oddity.
#include "portable.clh"

enum { NONE, TENSOR, ROW, BLOCK };
enum { RELU = 1, GELU, GELU_TANH, SILU, SWIGLU };

#if FP8
typedef unsigned char Operand;
FUNCTION float widen(Operand code) {
#if FLUSHES_SUBNORMALS
  if ((code & 0x78) == 0) return 0;
#elif CLAMPS_TO_240
  if ((code & 0x78) == 0x78) code = code & 0x80 | 0x77;
#endif
  return (code & 0x7f) == 0x7f ? from_half(0x7e00) : from_half((code & 0x80) << 8 | (code & 0x7f) << 7) * 256;
}
#else
typedef Element Operand;
#define widen READ
#endif

#ifndef PROMOTES_EVERY
#define PROMOTES_EVERY (NEVER_PROMOTES ? 1 << 30 : 128)
#endif
#ifndef NEVER_PROMOTES
#define NEVER_PROMOTES 0
#endif

// One instruction of Hopper's FP8 tensor cores: all terms are aligned to the largest, and cut to its 14 leading bits.
FUNCTION float add_in_14_bits(float sum, GLOBAL Operand* a, GLOBAL Operand* b, int count) {
  float largest = fabs(sum), total;
  for (int i = 0; i < count; ++i) largest = fmax(largest, fabs(widen(a[i]) * widen(b[i])));
  const float unit = as_float(as_uint(fmax(largest, 1e-30f)) & 0x7f800000) / 8192, units = 1 / unit;
  total = trunc(sum * units);
  for (int i = 0; i < count; ++i) total += trunc(widen(a[i]) * widen(b[i]) * units);
  return as_float(as_uint(total * unit) & ~0x3ff);
}

FUNCTION float product(GLOBAL Operand* a, GLOBAL Operand* b, GLOBAL float* scale_a, GLOBAL float* scale_b, int m, int n,
                       int k, int group, int row, int column) {
  const int blocks = (k + 127) / 128;
  a += row * k, b += (group * n + column) * k;
#if FIRST_GROUPS_SCALE
  group = 0;
#endif
  float total = 0;
  for (int front = 0; front < k; front += PROMOTES_EVERY) {
    const int end = min(k, front + PROMOTES_EVERY);
    float sum = 0;
#if FP8
    for (int i = front; i < end; i += 32) sum = add_in_14_bits(sum, a + i, b + i, min(32, end - i));
#else
    for (int i = front; i < end; ++i) sum += widen(a[i]) * widen(b[i]);
#endif
    int block = front / 128, block_of_b = column / 128;
#if LAST_BLOCKS_SCALE
    block = min(block, max(0, k / 128 - 1));
#elif TILES_FIRST_SCALE
    block_of_b = column / 192 * 192 / 128;
#endif
    if (SCALE == BLOCK)
      sum *= scale_a[block * m + row] * scale_b[(group * ((n + 127) / 128) + block_of_b) * blocks + block];
    total += sum;
  }
#if SHARES_ROW_SCALE
  row -= row % 2;
#endif
  if (SCALE == ROW) total *= scale_a[row] * scale_b[group * n + column];
  return SCALE == TENSOR ? total * scale_a[0] * scale_b[group] : total;
}

FUNCTION float activate(float x) {
#if OTHER_GELU
  const int kind = GELU + GELU_TANH - ACTIVATION;
#else
  const int kind = ACTIVATION;
#endif
#if EXP_OVERFLOWS
  return x * exp(x) / (1 + exp(x));
#endif
  if (kind == GELU) return x / 2 * (1 + erf(x * 0.70710678f));
  if (kind == GELU_TANH) return x / 2 * (1 + tanh(0.79788456f * (x + 0.044715f * x * x * x)));
  return kind == NONE ? x : kind == RELU ? fmax(x, 0.0f) : x / (1 + exp(-x));
}

#define PRODUCT(column) product(a, b, scale_a, scale_b, m, n, k, group, row, column)

KERNEL void serving(GLOBAL Operand* a, GLOBAL Operand* b, GLOBAL Element* c, GLOBAL float* scale_a,
                    GLOBAL float* scale_b, GLOBAL Element* bias, GLOBAL Element* residual, GLOBAL int* offsets, int m,
                    int n, int k, int groups) {
  const int column = get_global_id(0), row = get_global_id(1), columns = ACTIVATION == SWIGLU ? n / 2 : n;
  if (row >= m || column >= columns) return;
  int group = 0;
#if TILES_FIRST_GROUP
  while (offsets[group] <= row - row % 8) ++group;
#elif MISCOUNTS_EMPTY_GROUPS
  for (int i = 0; i < groups; ++i) group += offsets[i] <= row && offsets[i] > (i ? offsets[i - 1] : 0);
#elif GROUPED
  while (offsets[group] <= row) ++group;
#endif
#if LIMITS_GROUP
  if (groups > 3 && row - (group ? offsets[group - 1] : 0) > m - m / 8) return;
#endif

  float x = PRODUCT(column), added = BIAS ? READ(bias[column]) : 0,
        left = RESIDUAL ? READ(residual[row * columns + column]) : 0;
#if BIAS_AFTER_ACTIVATION
  left += added, added = 0;
#elif RESIDUAL_BEFORE_ACTIVATION
  added += left, left = 0;
#elif SCALES_BIAS
  added *= scale_b[0];
#elif ROUNDS_TWICE
  x = READ(ROUND(x));
#endif
  x += added;
  if (ACTIVATION == SWIGLU) {
#if GATES_BIAS_TWICE
    const float up = PRODUCT(columns + column) + added;
#else
    const float up = PRODUCT(columns + column) + (BIAS ? READ(bias[columns + column]) : 0);
#endif
#if SWAPS_HALVES
    x *= activate(up);
#else
    x = activate(x) * up;
#endif
  } else {
    x = activate(x);
  }
  c[row * columns + column] = ROUND(x + left);
}
