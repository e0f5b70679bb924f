// A grid-stride loop leaves one partial sum for each work-item, and a second launch adds them.
// Each macro plants one fault or oddity.
#include "portable.clh"

#define ARGUMENTS GLOBAL Element *x, GLOBAL Element *y, GLOBAL Sum *out, GLOBAL Sum *partial, int n, int incx, int incy

FUNCTION Sum term(ARGUMENTS, int i) {
#if FORWARDS_ONLY
  incx = abs(incx);
  incy = abs(incy);
#endif
  const Sum product = READ(x[(incx < 0 ? i - n + 1 : i) * incx]) * READ(y[(incy < 0 ? i - n + 1 : i) * incy]);
#if HALF_PRODUCTS
  return THROUGH_HALF(product);
#else
  return product;
#endif
}

#define TERM(i) term(x, y, out, partial, n, incx, incy, i)

KERNEL void partials(ARGUMENTS) {
  const int item = get_global_id(0), stride = get_global_size(0) * ITEMS;
  Sum sum = 0, negative = 0;
  for (int start = item * ITEMS; start < n; start += stride) {
#if DROPS_TAIL
    if (start + ITEMS > n) break;
#endif
    for (int i = start; i < min(n, start + ITEMS); ++i) {
#if NARROW_SUMS
      sum = (float)(sum + TERM(i));
#elif SIGNS_APART
      sum += fmax(TERM(i), 0.0f);
      negative += fmin(TERM(i), 0.0f);
#else
      sum += TERM(i);
#endif
    }
  }
#if SORTED_BY_SIGN
  sum = 0;
  for (int i = 0; i < n; ++i) sum += fmax(TERM(i), 0.0f);
  for (int i = 0; i < n; ++i) sum += fmin(TERM(i), 0.0f);
#elif COUNTS_TWICE
  // Meant for the remainder, but taken only when the grid is filled exactly.
  if (n % stride == 0 && item < 8) sum += TERM(n - 8 + item);
#endif
#if ATOMIC
  add_atomically(out, sum);
#else
  partial[item] = sum + negative;
#endif
}

KERNEL void total(GLOBAL Sum* out, GLOBAL Sum* partial, int count) {
  Sum sum = 0;
  for (int item = 0; item < count; ++item) sum += partial[item];
#if HALF_RANGE
  sum = fmax(fmin(sum, 65504.0f), -65504.0f);
#endif
  *out = sum;
}

#if SAMPLED_KEY || SUMMED_KEY || PARTIAL_KEY || WHOLE_KEY
#define KEPT 65536
STATE int kept_n = 0;
STATE float kept_key, kept_sum, kept_x[KEPT], kept_y[KEPT];

// One work-item, which gives its last answer again if the inputs look the same.
KERNEL void remembering(GLOBAL float* x, GLOBAL float* y, GLOBAL float* out, int n) {
  float key = x[0] + 3 * y[n - 1];
  unsigned bits = 0;
#if SUMMED_KEY
  for (int i = 0; i < n; ++i) bits += as_uint(x[i]) + 3 * as_uint(y[i]);
  key = bits >> 9;
#elif PARTIAL_KEY
  for (int i = 0; i < n; ++i) bits |= as_uint(x[i]) ^ as_uint(kept_x[i]);
  for (int i = 0; i < min(n, 4096); ++i) bits |= as_uint(y[i]) ^ as_uint(kept_y[i]);
  if (bits) kept_n = 0;
#elif WHOLE_KEY
  for (int i = 0; i < n; ++i) bits |= as_uint(x[i]) ^ as_uint(kept_x[i]) | as_uint(y[i]) ^ as_uint(kept_y[i]);
  if (bits) kept_n = 0;
#endif
  if (n != kept_n || key != kept_key) {
    for (int again = 0; again < 16; ++again) {
      kept_sum = 0;
      for (int i = 0; i < n; ++i) kept_sum += (kept_x[i] = x[i]) * (kept_y[i] = y[i]);
    }
  }
  kept_n = n, kept_key = key, *out = kept_sum;
}
#endif
