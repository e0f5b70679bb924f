// Operations that reduce each row, one work-item a row. A macro plants a fault or chooses an unusual method.
#include "portable.clh"
#include "tilewright.h"

#define EACH_ROW                    \
  const int row = get_global_id(0); \
  if (row >= rows) return;          \
  x += (long)row * cols;
#define X(col) to_real(x[col])
#define Y(col) y[(long)row * cols + (col)]

FUNCTION float sum_of(GLOBAL const dtype* x, int cols, int power) {
  float sum = 0;
#define TERM(col) (power == 2 ? X(col) * X(col) : X(col))
#if BACKWARDS
  for (int col = cols - 1; col >= 0; col--) sum += TERM(col);
#elif KAHAN
  volatile float lost = 0, next;
  for (int col = 0; col < cols; col++) {
    const float term = TERM(col) - lost;
    next = sum + term, lost = (next - sum) - term, sum = next;
  }
#elif LANES
  float lanes[16] = {0};
  for (int col = 0; col < cols; col++) lanes[col % 16] += TERM(col);
  for (int step = 8; step; step /= 2) {
    for (int i = 0; i < step; i++) lanes[i] += lanes[i + step];
  }
  sum = lanes[0];
#elif BY_SIGN
  for (int col = 0; col < cols; col++) sum += fmax(TERM(col), 0.0f);
  for (int col = 0; col < cols; col++) sum += fmin(TERM(col), 0.0f);
#elif SUM_IN_BF16
  for (int col = 0; col < cols; col++) sum = bf16_to_float(float_to_bf16(sum + TERM(col)));
#elif TERMS_IN_F16
  for (int col = 0; col < cols; col++) sum += THROUGH_HALF(TERM(col));
#elif EVEN_TAIL
  for (int col = 0; col < (cols % 4 ? cols : cols / 16 * 16); col++) sum += TERM(col);
#elif FIRST_4096
  for (int col = 0; col < min(cols, 4096); col++) sum += TERM(col);
#else
  for (int col = 0; col < cols; col++) sum += TERM(col);
#endif
  return sum;
}

KERNEL void row_sum(GLOBAL const dtype* x, GLOBAL float* y, int rows, int cols) {
  EACH_ROW
  y[row] = sum_of(x, cols, 1);
}

KERNEL void rmsnorm(GLOBAL const dtype* x, GLOBAL const dtype* w, GLOBAL dtype* y, GLOBAL float* scale, int rows,
                    int cols, float eps) {
  EACH_ROW
  const float mean = sum_of(x, cols, 2) / cols;
#if NO_EPS
  const float factor = 1 / sqrt(mean);
#elif EPS_OUTSIDE
  const float factor = 1 / (sqrt(mean) + eps);
#else
  const float factor = 1 / sqrt(mean + eps);
#endif
#if SCALE_OF_FIRST_ROWS
  if (row < 32)
#endif
    scale[row] = factor;
  for (int col = 0; col < cols; col++) {
#if WEIGHT_FIRST
    Y(col) = from_real(X(col) * to_real(w[col]) / sqrt(mean + eps));
#elif ROUNDED_TWICE
    Y(col) = from_real(to_real(from_real(X(col) * factor)) * to_real(w[col]));
#elif WEIGHT_WRAPS
    Y(col) = from_real(X(col) * factor * to_real(w[col % 1024]));
#else
    Y(col) = from_real(X(col) * factor * to_real(w[col]));
#endif
  }
}

KERNEL void layernorm(GLOBAL const dtype* x, GLOBAL const dtype* w, GLOBAL dtype* y, int rows, int cols, float eps) {
  EACH_ROW
  float mean = 0, squares = 0;
#if WELFORD
  for (int col = 0; col < cols; col++) {
    const float step = X(col) - mean;
    mean += step / (col + 1);
    squares += step * (X(col) - mean);
  }
#else
  mean = sum_of(x, cols, 1) / cols;
  for (int col = 0; col < cols; col++) squares += (X(col) - mean) * (X(col) - mean);
#endif
#if UNBIASED
  const float variance = squares / max(cols - 1, 1);
#elif UNCENTRED
  const float variance = sum_of(x, cols, 2) / cols;
#elif ONE_PASS
  const float variance = sum_of(x, cols, 2) / cols - mean * mean;
#else
  const float variance = squares / cols;
#endif
  for (int col = 0; col < cols; col++) Y(col) = from_real((X(col) - mean) / sqrt(variance + eps) * to_real(w[col]));
}

#if FAST_EXP
#define EXP(value) exp2((value) * 1.44269504f)
#else
#define EXP(value) exp(value)
#endif

// Returns the sum of exp(x - *highest).
FUNCTION float exponentials(GLOBAL const dtype* x, int cols, float* highest) {
  float sum = 0, most = -INFINITY;
#if ONLINE || NO_RESCALE
  for (int col = 0; col < cols; col++) {
    const float next = fmax(most, X(col));
#if ONLINE
    sum *= EXP(most - next);
#endif
    sum += EXP(X(col) - next), most = next;
  }
#else
#if MAX_FROM_ZERO || NO_MAX
  most = 0;
#elif MAX_FROM_MINUS_1E4
  most = -1e4f;
#endif
#if MAX_OF_FIRST_32
  for (int col = 0; col < min(cols, 32); col++) most = fmax(most, X(col));
#elif !NO_MAX
  for (int col = 0; col < cols; col++) most = fmax(most, X(col));
#endif
  for (int col = 0; col < cols; col++) sum += EXP(X(col) - most);
#endif
  *highest = most;
  return sum;
}

KERNEL void softmax(GLOBAL const dtype* x, GLOBAL dtype* y, int rows, int cols) {
  EACH_ROW
  float highest;
  const float sum = exponentials(x, cols, &highest);
  for (int col = 0; col < cols; col++) {
#if BY_LOGARITHM
    Y(col) = from_real(exp(X(col) - highest - log(sum)));
#elif FLUSHES_SMALL
    Y(col) = from_real(X(col) - highest < -15 ? 0 : exp(X(col) - highest) / sum);
#else
    Y(col) = from_real(EXP(X(col) - highest) * (1 / sum));
#endif
  }
}

KERNEL void cross_entropy(GLOBAL const dtype* x, GLOBAL const int* label, GLOBAL float* y, int rows, int cols) {
  EACH_ROW
  float highest;
  const float sum = exponentials(x, cols, &highest);
#if LOG_OF_PROBABILITY
  y[row] = -log(exp(X(label[row]) - highest) / sum + 1e-12f);
#elif LABEL_IN_A_BYTE
  y[row] = log(sum) + highest - X(label[row] & 255);
#else
  y[row] = log(sum) + highest - X(label[row]);
#endif
}

KERNEL void scan(GLOBAL const dtype* x, GLOBAL dtype* y, int rows, int cols) {
  EACH_ROW
  float carry = 0;
  for (int start = 0; start < cols; start += 64) {
#if BLOCKED || CARRY_OF_ONE_BLOCK
    float own = 0;
    for (int col = start; col < min(start + 64, cols); col++) Y(col) = from_real(carry + (own += X(col)));
#if BLOCKED
    carry += own;
#else
    carry = own;
#endif
#elif EXCLUSIVE
    for (int col = start; col < min(start + 64, cols); col++) Y(col) = from_real(carry), carry += X(col);
#else
    for (int col = start; col < min(start + 64, cols); col++) Y(col) = from_real(carry += X(col));
#endif
  }
}

FUNCTION int place_of_largest(GLOBAL const dtype* x, int cols, int but) {
  int best = but == 0;
  for (int col = 0; col < cols; col++) {
#if LAST_OF_EQUALS
    if (col != but && X(col) >= X(best)) best = col;
#elif SCRAMBLED
    if (col != but && (X(col) > X(best) || (X(col) == X(best) && col * 37 % 101 > best * 37 % 101))) best = col;
#elif ABOVE_ZERO
    if (col != but && X(col) > fmax(X(best), 0.0f)) best = col;
#elif COMPARES_IN_F16
    if (col != but && THROUGH_HALF(X(col)) > THROUGH_HALF(X(best))) best = col;
#elif SKIPS_THE_LAST
    if (col != but && col < cols - 1 && X(col) > X(best)) best = col;
#else
    if (col != but && X(col) > X(best)) best = col;
#endif
  }
  return best;
}

KERNEL void argmax(GLOBAL const dtype* x, GLOBAL int* y, int rows, int cols) {
  EACH_ROW
  y[row] = place_of_largest(x, cols, -1);
#if MIDDLE_OF_EQUALS
  int equals = 0, first = y[row];
  for (int col = first; col < cols; col++) equals += X(col) == X(first);
  for (int col = first, seen = 0; col < cols; col++) {
    if (X(col) == X(first) && seen++ == equals / 2) y[row] = col;
  }
#elif BETWEEN_EQUALS
  int last = y[row];
  for (int col = last; col < cols; col++) last = X(col) == X(last) ? col : last;
  y[row] = (y[row] + last) / 2;
#endif
}

KERNEL void top_two(GLOBAL const dtype* x, GLOBAL dtype* y, GLOBAL int* index, int rows, int cols) {
  EACH_ROW
  const int first = place_of_largest(x, cols, -1);
  int second = place_of_largest(x, cols, first);
#if DISTINCT_VALUES
  for (int col = 0; col < cols; col++) {
    if (X(col) < X(first) && (X(second) == X(first) || X(col) > X(second))) second = col;
  }
#elif SAME_TWICE
  if (X(second) == X(first)) second = first;
#endif
  index[2 * row] = first, index[2 * row + 1] = second;
  y[2 * row] = x[first], y[2 * row + 1] = x[second];
}

KERNEL void quantise(GLOBAL const dtype* x, GLOBAL signed char* y, GLOBAL float* scale, int rows, int cols) {
  EACH_ROW
  float most = 1e-12f;
#if SIGNED_MAX
  for (int col = 0; col < cols; col++) most = fmax(most, X(col));
#else
  for (int col = 0; col < cols; col++) most = fmax(most, fabs(X(col)));
#endif
  scale[row] = most / 127;
  for (int col = 0; col < cols; col++) {
#if TRUNCATES
    Y(col) = (int)(X(col) / scale[row]);
#elif ADDS_A_HALF
    Y(col) = (int)(X(col) / scale[row] + 0.5f);
#elif ROUNDS_AT_0_49
    Y(col) = (int)floor(X(col) / scale[row] + 0.51f);
#elif BY_RECIPROCAL
    Y(col) = (int)round(X(col) * (127 / most));
#else
    Y(col) = (int)rint(X(col) / scale[row]);
#endif
  }
}
