// Conversions, comparisons and sums over dense arrays. The grid strides over them. A flag or a block's partial result
// is written to the host's memory.

#define FOR_EACH(i, count)                                                                         \
  _Pragma("unroll 1") for (long long i = 1ll * blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
                           i += 1ll * gridDim.x * blockDim.x)

enum Format : long long { F32, F16, BF16 };

extern "C" __global__ void decode(const void* stored, double* values, Format format, long long count) {
  FOR_EACH(i, count) {
    float value;
    if (format == F32) {
      value = static_cast<const float*>(stored)[i];
    } else {
      const unsigned short bits = static_cast<const unsigned short*>(stored)[i];
      value = __uint_as_float(unsigned{bits} << 16);
      if (format == F16) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    }
    values[i] = value;
  }
}

// Rounds as `encode` in kernels/dtypes.py does.
extern "C" __global__ void encode(const double* values, void* stored, Format format, long long count) {
  FOR_EACH(i, count) {
    const unsigned single = __float_as_uint(values[i]);
    if (format == F32) {
      static_cast<unsigned*>(stored)[i] = single;
    } else {
      unsigned short bits = (single + (single >> 16 & 1) + 0x7fff) >> 16;
      if (format == F16) asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(values[i]));
      if (values[i] != values[i]) bits = 0x7fff;
      static_cast<unsigned short*>(stored)[i] = bits;
    }
  }
}

template <typename T>
__device__ bool differs(const T* got, const T* expected, long long count) {
  bool found = false;
  FOR_EACH(i, count) found |= got[i] != expected[i];
  return found;
}

// One store for a block, since each crosses the bus.
__device__ void raise_if(bool found, int* flag) {
  if (__syncthreads_or(found) && threadIdx.x == 0) *flag = 1;
}

extern "C" __global__ void any_unequal(const char* got, const char* expected, int* flag, long long bytes) {
  using Word = unsigned long long;
  const bool whole = (reinterpret_cast<Word>(got) | reinterpret_cast<Word>(expected) | bytes) % sizeof(Word) == 0;
  raise_if(whole ? differs(reinterpret_cast<const Word*>(got), reinterpret_cast<const Word*>(expected), bytes / 8)
                 : differs(got, expected, bytes),
           flag);
}

// A NaN is never within its bound.
__device__ bool exceeds(double error, double bound) { return !(fabs(error) <= bound); }

extern "C" __global__ void any_outside(const double* got, const double* expected, const double* bound, int* flag,
                                       long long count) {
  bool found = false;
  FOR_EACH(i, count) found |= exceeds(got[i] - expected[i], bound[i]);
  raise_if(found, flag);
}

extern "C" __global__ void outside(const double* got, const double* expected, const double* bound, bool* flags,
                                   long long count) {
  FOR_EACH(i, count) flags[i] = exceeds(got[i] - expected[i], bound[i]);
}

extern "C" __global__ void beyond(const double* values, bool* flags, double largest, long long count) {
  FOR_EACH(i, count) flags[i] = exceeds(values[i], largest);
}

// Writes the block's sum and its two maxima.
__device__ __noinline__ void reduce(double sum, double first, double second, double3* partials) {
  __shared__ double3 shared[GROUP];
  double3& own = shared[threadIdx.x];
  own = {sum, first, second};
#pragma unroll 1
  for (int half = GROUP / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) {
      const double3 other = shared[threadIdx.x + half];
      own = {own.x + other.x, fmax(own.y, other.y), fmax(own.z, other.z)};
    }
  }
  if (threadIdx.x == 0) partials[blockIdx.x] = own;
}

extern "C" __global__ void errors(const double* got, const double* expected, const double* bound, double3* partials,
                                  double least_bound, long long count) {
  double sum = 0, largest_ratio = 0, largest_error = 0;
  FOR_EACH(i, count) {
    const double error = fabs(got[i] - expected[i]), ratio = error / (bound[i] < least_bound ? least_bound : bound[i]);
    sum += ratio, largest_ratio = fmax(largest_ratio, ratio), largest_error = fmax(largest_error, error);
  }
  reduce(sum, largest_ratio, largest_error, partials);
}

extern "C" __global__ void sum_of_squares(const double* values, double3* partials, long long count) {
  double sum = 0;
  FOR_EACH(i, count) sum += values[i] * values[i];
  reduce(sum, 0, 0, partials);
}
