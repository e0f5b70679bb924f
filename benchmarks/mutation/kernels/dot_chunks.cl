// One work-item sums chunks of 512 terms: in vectors of 16 where a chunk is aligned, then of 4, then one by one.
__kernel void chunks(__global const float* x, __global const float* y, __global float* out, int n) {
  float total = 0;
  for (int start = 0; start < n; start += 512) {
    const int end = min(start + 512, n);
    float sum = 0;
    int i = start;
    if (end % 32 == 0) {
      float16 lanes = 0;
      for (; i < end; i += 32) lanes += vload16(0, x + i) * vload16(0, y + i) + vload16(1, x + i) * vload16(1, y + i);
      const float8 halves = lanes.lo + lanes.hi;
      sum = dot(halves.lo + halves.hi, (float4)(1));
    } else if (end % 4 == 0) {
      for (; i < end; i += 4) sum += dot(vload4(0, x + i), vload4(0, y + i));
    } else {
      for (; i + 1 < end; i += 2) sum += x[i] * y[i] + x[i + 1] * y[i + 1];
      if (end % 2 == 1) sum += x[end - 1] * y[end - 1];
    }
    total += sum;
  }
  *out = total;
}
