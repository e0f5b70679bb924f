// A block copies the rows of TOKENS tokens, with THREADS threads for each, 16 bytes at a time where rows are aligned.
#include "tilewright.h"

template <class T>
__device__ void copy(const T* __restrict__ from, T* __restrict__ to, int count) {
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += THREADS) to[i] = from[i];
}

extern "C" __global__ void embedding(const dtype* table, const int* ids, dtype* y, int tokens, int dim) {
  const int token = blockIdx.x * TOKENS + threadIdx.y, width = 16 / sizeof(dtype);
  if (token >= tokens) return;
  const dtype* from = table + 1ll * ids[token] * dim;
  dtype* to = y + 1ll * token * dim;
  if (dim % width == 0) {
    copy((const uint4*)from, (uint4*)to, dim / width);
  } else {
    copy(from, to, dim);
  }
}
