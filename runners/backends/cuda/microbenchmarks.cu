// Kernels that do nothing but stream memory or multiply, whose rates are the device's ceilings. The buffer holds
// bytes of 1, so the stores that keep the results alive never happen.
#include "mma.cuh"

constexpr int kGroup = 256, kLoads = 4, kChains = 8;

extern "C" __global__ void read_memory(uint4* data) {
  data += u64(blockIdx.x) * kGroup * kLoads + threadIdx.x;
  u32 seen = 0;
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    const uint4 value = data[load * kGroup];
    seen |= value.x | value.y | value.z | value.w;
  }
  if (!seen) data->x = 1;
}

extern "C" __global__ void update_memory(uint4* data) {
  data += u64(blockIdx.x) * kGroup + threadIdx.x;
  const uint4 value = *data;
  *data = {value.y, value.z, value.w, value.x};
}

template <class T, int Count>
__device__ void keep(const T (&sums)[Count], T* data) {
  T total = 0;
#pragma unroll
  for (int at = 0; at < Count; ++at) total += sums[at];
  if (total < 0) *data = total;
}

// A step is 16 multiply-adds on each chain.
template <class T>
__device__ void multiply_add(T* data, int steps) {
  const T factor = data[0];
  T sums[kChains];
#pragma unroll
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = data[chain];
#pragma unroll 2
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int at = 0; at < 16 * kChains; ++at) sums[at % kChains] = fma(sums[at % kChains], factor, T(1));
  }
  keep(sums, data);
}

extern "C" __global__ void fma_f32(float* data, int steps) { multiply_add(data, steps); }
extern "C" __global__ void fma_f64(double* data, int steps) { multiply_add(data, steps); }

#if __CUDA_ARCH__ >= 800
// A step is one product of a warp on each chain.
template <class Sum, class Factor, void (*product)(Sum (&)[4], const Factor (&)[4], Factor, Factor)>
__device__ void warp_products(Sum* data, int steps) {
  const Factor b = ((const Factor*)data)[threadIdx.x], a[4] = {b, b, b, b};
  Sum sums[kChains][4];
#pragma unroll
  for (int at = 0; at < 4 * kChains; ++at) sums[at / 4][at % 4] = data[at];
#pragma unroll 4
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain) product(sums[chain], a, b, b);
  }
#pragma unroll
  for (int chain = 0; chain < kChains; ++chain) keep(sums[chain], data);
}

extern "C" __global__ void mma_16_bits(float* data, int steps) { warp_products<float, u32, mma<f16>>(data, steps); }
extern "C" __global__ void mma_32_bits(float* data, int steps) { warp_products<float, u32, mma_tf32>(data, steps); }
extern "C" __global__ void mma_64_bits(double* data, int steps) { warp_products<double, double, mma_f64>(data, steps); }
#endif

#if __CUDA_ARCH__ == 900
#include "wgmma.cuh"

// A step is four products of a warpgroup, each of 64 × 256 sums over 32 bytes.
template <class T>
__device__ void warpgroup_products(float* data, int steps) {
  constexpr int kWords = 256 * 128 / 4;
  __shared__ __align__(1024) u32 tile[kWords];
  for (int at = threadIdx.x; at < kWords; at += kGroup) tile[at] = __float_as_uint(data[at]);
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  const u64 factors = wgmma_descriptor(u32(__cvta_generic_to_shared(tile)));
  float sums[128] = {};
  pin_registers(sums);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) wgmma<T, 256>(sums, factors + 2 * slice, factors + 2 * slice, true);
    wgmma_commit();
    wgmma_wait<1>();
  }
  wgmma_wait();
  pin_registers(sums);
  keep(sums, data);
}

extern "C" __global__ void __launch_bounds__(kGroup, 1) wgmma_16_bits(float* data, int steps) {
  warpgroup_products<f16>(data, steps);
}
extern "C" __global__ void __launch_bounds__(kGroup, 1) wgmma_32_bits(float* data, int steps) {
  warpgroup_products<f32>(data, steps);
}
#endif
