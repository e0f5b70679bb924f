// A block counts THREADS * ITEMS values into a table in shared memory, and adds that to the result atomically.
extern "C" __global__ void histogram(const int* __restrict__ values, int* counts, int n, int bins) {
  extern __shared__ int own[];
  for (int bin = threadIdx.x; bin < bins; bin += THREADS) own[bin] = 0;
  __syncthreads();
  const long long first = 1ll * blockIdx.x * THREADS * ITEMS + threadIdx.x;
#pragma unroll 8
  for (int i = 0; i < ITEMS; i++) {
    if (first + i * THREADS < n) atomicAdd(own + values[first + i * THREADS], 1);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < bins; bin += THREADS) {
    if (own[bin]) atomicAdd(counts + bin, own[bin]);
  }
}
