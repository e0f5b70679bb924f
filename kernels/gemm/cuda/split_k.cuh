// The second pass of a split-K GEMM: it adds the splits' dense partial sums, always in the same order, and applies the
// epilogue. With one split it serves SwiGLU in the kernels that cannot pair the two halves of B themselves.
#pragma once
#include "mbarrier.cuh"
#include "output.cuh"

#if TWO_PASS
// A thread makes one of the `elements` of C, whose matrices are m x n.
extern "C" __global__ void __launch_bounds__(256) reduce_split_k(const OUT* partials, RESULT* c, u32 elements, u32 n,
                                                                 u32 ldc, int splits, u32 m, EPILOGUE_PARAMETERS) {
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  wait_for_previous_launch();
  if (index >= elements) return;
  const auto total = [&](u32 first) {
    OUT sum = 0;
#pragma unroll 16
    for (int split = 0; split < splits; ++split) sum += partials[u64(split) * (elements << kGated) + first];
    return sum;
  };
  const u32 row = index / n, column = index % n, first = kGated ? index + row * n : index;
  const Epilogue epilogue{EPILOGUE_ARGUMENTS, int(m), int(n), n, ldc};
  const OUT x = total(first), up = kGated ? total(first + n) : 0;
  c[u64(row) * ldc + column] = convert<RESULT>(epilogue.matrix(row / m).at(row % m, column).finished(0, 0, x, up));
}
#endif
