// c = a + b, where c may be b, with the fault that FAULT names.
#define NONE 0
#define THROUGH_DOUBLE 1
#define SKIPS_THE_LAST 2
#define WRITES_THE_GAPS 3
#define TWICE 4
#define IN_HALF 5

__kernel void add(__global const T* a, __global const T* b, __global T* c, int n, int step) {
  const int i = get_global_id(0), at = i * step;
  if (i >= n - (FAULT == SKIPS_THE_LAST)) return;
  T sum = a[at] + b[at];
  if (FAULT == THROUGH_DOUBLE) sum = (T)(double)sum;
  if (FAULT == TWICE) sum += a[at];
  if (FAULT == IN_HALF) {
    ushort bits;
    vstore_half((float)sum, 0, (half*)&bits);
    sum = vload_half(0, (half*)&bits);
  }
  c[at] = sum;
  if (FAULT == WRITES_THE_GAPS && i + 1 < n) c[at + 1] = sum;
}
