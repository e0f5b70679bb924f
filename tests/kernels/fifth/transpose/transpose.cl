// One work-item for each element.
__kernel void transpose(__global const float* a, __global float* out, int rows, int columns) {
  const int column = get_global_id(0), row = get_global_id(1);
  if (column < columns) out[column * rows + row] = a[row * columns + column];
}
