// A pass after the product: adds the dense partial sums of the slices of k, always in the same order, into C.
#pragma once
#include "mbarrier.cuh"
#include "output.cuh"

#if SLICED
extern "C" __global__ void __launch_bounds__(256)
    sum_slices(const OUT* partials, DATA* c, u32 elements, u32 n, u32 ldc, int slices) {
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  wait_for_previous_launch();
  if (index >= elements) return;
  OUT sum = 0;
#pragma unroll 16
  for (int slice = 0; slice < slices; ++slice) sum += partials[u64(slice) * elements + index];
  c[u64(index / n) * ldc + index % n] = convert<DATA>(sum);
}
#endif
