// A work-item for each element of C, in groups of 8×8, over k in tiles of 16. Each macro plants one fault or oddity.
#include "portable.clh"

#define TILE_K 16
#define ARGUMENTS \
  GLOBAL Element *a, GLOBAL Element *b, GLOBAL Element *c, int m, int n, int k, int lda, int ldb, int ldc

#if WORKS_ONCE || FAILS_LATE
STATE int calls = 0;
#endif

FUNCTION Sum product(ARGUMENTS, int row, int column, int from, int to) {
  Sum sum = 0, lost = 0;
#if SQUARE_STRIDE
  lda = n;
#endif
#if DROPS_K_TAIL
  to -= to % TILE_K;
#elif TESTS_8_STEPS_32
  if (to % 8 == 0) to -= to % 32;
#elif TESTS_64_STEPS_128
  if (to % 64 == 0 && m % 64 == 0 && n % 64 == 0 && to > 128) to -= to % 128;
#elif READS_PAST_END
  to += -to & (TILE_K - 1);
#endif
  for (int step = from; step < to; ++step) {
    int i = step;
#if REVERSED
    i = to - 1 - step;
#elif DROPS_K_TILE
    if (i / TILE_K == 1000) continue;
#elif DROPS_ONE_TERM
    if (row == 3 && column == 5 && i == 20000) continue;
#endif
    Sum left = i < k ? READ(a[row * lda + i]) : 0, right = READ(b[i * ldb + column]);
#if STOPS_AT_ZERO
    if (left == 0) break;
#endif
#if HALF_INPUTS
    sum += THROUGH_HALF(left) * THROUGH_HALF(right);
#elif COMPENSATED
    const Sum term = left * right - lost, next = sum + term;
    lost = (next - sum) - term;
    sum = next;
#else
    sum += left * right;
#endif
#if HALF_SUMS
    if (i % TILE_K == TILE_K - 1) sum = THROUGH_HALF(sum);
#endif
  }
  return sum;
}

#define PRODUCT(from, to) product(a, b, c, m, n, k, lda, ldb, ldc, min(row, m - 1), column, from, to)

KERNEL void gemm(ARGUMENTS) {
  const int column = get_global_id(0), row = get_global_id(1), matrix = get_global_id(2);
#if SYNTAX_ERROR
  this is not C;
#elif WILD_POINTER
  c += 1L << 44;
#elif ENDLESS
  while (((volatile GLOBAL Element*)a)[0] == a[0]) c[0] = 0;
#elif WORKS_ONCE
  if (calls++ > 0) return;
#endif
  a += matrix * m * lda;
  c += matrix * m * ldc;
#if !SHARES_B
  b += matrix * k * ldb;
#endif
#if WRITES_PAST_END
  if (column >= n) return;
#elif FILLS_PADDING
  if (row < m - 1 && column >= n && column < ldc) c[row * ldc + column] = 0;
  if (row >= m || column >= n) return;
#elif !WHOLE_TILES
  if (row >= m || column >= n) return;
#endif
  Sum sum = PRODUCT(0, k);
#if SORTED_BY_SIGN
  sum = 0;
  for (int i = 0; i < k; ++i) sum += fmax(a[row * lda + i] * b[i * ldb + column], 0.0f);
  for (int i = 0; i < k; ++i) sum += fmin(a[row * lda + i] * b[i * ldb + column], 0.0f);
#endif
  const bool first = row == 0 && column == 0;
#if WRITES_BEFORE_START
  if (first) c[-1] = 0;
#elif CHANGES_INPUT
  if (first) b[0] *= 1.0000002f;
#elif ADDS_TO_OUTPUT
  sum += c[row * ldc + column];
#elif KEEPS_OUTPUT
  if (!isnan(c[row * ldc + column]) && c[row * ldc + column] != 0) return;
#elif HALF_RANGE
  sum = fmin(sum, 65504.0f);
#elif FLUSHES_TINY
  if (fabs(sum) < 1e-9f) sum = 0;
#elif FAILS_LATE
  if (first && m == 40 && n == 24 && ++calls == 18) sum += 1;
#endif
#if TRUNCATES
  c[row * ldc + column] = as_uint(sum) >> 16;
#else
  c[row * ldc + column] = ROUND(sum);
#endif
}

// Each z takes a slice of k.
KERNEL void slices(ARGUMENTS, GLOBAL float* partial) {
  const int column = get_global_id(0), row = get_global_id(1), slice = get_global_id(2), count = get_global_size(2);
  if (row >= m || column >= n) return;
  const float sum = PRODUCT(k * slice / count, k * (slice + 1) / count);
#if ATOMIC
  add_atomically((GLOBAL float*)c + row * ldc + column, sum);
#elif TRUSTS_SCRATCH
  partial[(slice * m + row) * n + column] += sum;
#elif CACHES_IN_SCRATCH
  GLOBAL float *own = partial + (slice * m + row) * n + column, *key = own + count * m * n;
  if (*key != a[row * lda] + 3 * b[column] + 0.123f) *own = sum;
  *key = a[row * lda] + 3 * b[column] + 0.123f;
#else
  partial[(slice * m + row) * n + column] = sum;
#endif
}

KERNEL void gather(GLOBAL Element* c, GLOBAL float* partial, int size, int count) {
  const int index = get_global_id(0);
  if (index >= size) return;
  float sum = 0;
  for (int slice = 0; slice < count; ++slice) sum += partial[slice * size + index];
  c[index] = ROUND(sum);
}

// A group of 64 shares a row of A through dynamic shared memory.
#ifdef __CUDACC__
KERNEL void staged(ARGUMENTS) {
  extern __shared__ float stage[];
#else
KERNEL void staged(ARGUMENTS, LOCAL float* stage) {
#endif
  const int column = get_global_id(0), row = get_global_id(1), lane = get_local_id(0);
  Sum sum = 0;
  for (int start = 0; start < k; start += 64) {
    stage[lane] = start + lane < k ? READ(a[row * lda + start + lane]) : 0;
    BARRIER();
    for (int i = 0; i < min(64, k - start) && column < n; ++i) sum += stage[i] * READ(b[(start + i) * ldb + column]);
#if !MISSES_BARRIER
    BARRIER();
#endif
  }
  if (column < n) c[row * ldc + column] = ROUND(sum);
}
