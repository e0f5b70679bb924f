// Kernels that do nothing but stream memory or multiply, whose rates are the device's ceilings. The buffer holds
// bytes of 1, so the stores that keep the results alive never happen. Each work-item has vectors of LANES floats.
#define DTYPE F32
#include "elements.clh"

#if CPU
#define KERNEL __kernel __attribute__((reqd_work_group_size(1, 1, 1), intel_vec_len_hint(1)))
#else
#define KERNEL __kernel
#endif

// A work-item takes `count` vectors from each of STREAMS parts of the buffer: a run of its own on a CPU, where several
// runs at once keep more cache lines in flight, and every so-manyth vector on a GPU.
INLINE long place(int stream, long at, long count) {
  const long item = get_global_id(0), items = get_global_size(0);
  return stream * items * count + (CPU ? item * count + at : at * items + item);
}

KERNEL void read_memory(__global lanes_t* data, long count) {
  lanes_t sums[STREAMS] = {0};
  NO_UNROLL for (long at = 0; at < count; ++at) {
    UNROLL for (int stream = 0; stream < STREAMS; ++stream) sums[stream] += data[place(stream, at, count)];
  }
  UNROLL for (int stream = 1; stream < STREAMS; ++stream) sums[0] += sums[stream];
  if (any(sums[0] < 0)) *data = sums[0];
}

KERNEL void update_memory(__global lanes_t* data, long count) {
  NO_UNROLL for (long at = 0; at < count; ++at) {
    UNROLL for (int stream = 0; stream < STREAMS; ++stream) {
      data[place(stream, at, count)] = fabs(data[place(stream, at, count)]);
    }
  }
}

// A step is one multiply-add on each chain.
#define MULTIPLY_ADD(name, vector_t)                                                                \
  KERNEL void name(__global vector_t* data, long steps) {                                           \
    const vector_t factor = data[0] + 0.5f, one = 1;                                                       \
    vector_t sums[CHAINS];                                                                          \
    UNROLL for (int chain = 0; chain < CHAINS; ++chain) sums[chain] = data[chain];                  \
    NO_UNROLL for (long step = 0; step < steps; ++step) {                                           \
      UNROLL for (int chain = 0; chain < CHAINS; ++chain) sums[chain] = fma(sums[chain], factor, one); \
    }                                                                                               \
    UNROLL for (int chain = 1; chain < CHAINS; ++chain) sums[0] += sums[chain];                     \
    if (any(sums[0] < 0)) *data = sums[0];                                                          \
  }

MULTIPLY_ADD(fma_f32, lanes_t)
#if DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
MULTIPLY_ADD(fma_f64, JOIN(double, DOUBLES))
#endif
