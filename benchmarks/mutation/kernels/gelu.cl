// GELU in its tanh form, four elements to a work-item. The tanh comes from exp, with its argument limited.
float gelu(float x) {
  const float inner = 0.7978846f * (x + 0.044715f * x * x * x);
  const float power = exp(2 * fmin(inner, 20.0f));
  return 0.5f * x * (1 + (power - 1) / (power + 1));
}

__kernel void apply(__global const float* x, __global float* y, int n) {
  const int first = 4 * get_global_id(0);
  if (first + 4 <= n) {
    const float4 own = vload4(0, x + first);
    vstore4((float4)(gelu(own.s0), gelu(own.s1), gelu(own.s2), gelu(own.s3)), 0, y + first);
  } else {
    for (int i = first; i < n; ++i) y[i] = gelu(x[i]);
  }
}
