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
#if COUNTS_TWICE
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
  *out = sum;
}
