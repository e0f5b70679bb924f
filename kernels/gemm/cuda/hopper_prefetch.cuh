// Keeps the memory busy while the Hopper kernel sets itself up. TMA's first load has to wait for the barriers, for its
// descriptors and for the previous launch. A prefetch into L2 needs only an address, and is right at any time.
#pragma once
#include "hopper_ring.cuh"

// The first lines of some rows of X and of Y, which the first blocks share evenly.
struct Prefetch {
  const char *x, *y;
  u32 x_row_bytes, y_row_bytes;
  u32 x_rows, rows;  // of X, and of both
  u32 lines_per_block;

  // For all threads, before anything else. A branch would delay the first requests, and with them the whole call.
  template <int Threads>
  __device__ __forceinline__ void start() const {
    request(threadIdx.x), request(threadIdx.x + Threads);
#pragma unroll 1
    for (u32 first = 2 * Threads; first < lines_per_block; first += Threads) request(threadIdx.x + first);
  }

 private:
  __device__ __forceinline__ void request(u32 index) const {
    constexpr u32 kLines = PREFETCH ? PREFETCH : 1;
    const u32 line = blockIdx.x * lines_per_block + index, row = line / kLines;
    const bool of_x = row < x_rows;
    const char* first = (of_x ? x : y) + u64(of_x ? row : row - x_rows) * (of_x ? x_row_bytes : y_row_bytes);
    asm volatile("{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %1, 0;\n@wanted prefetch.global.L2 [%0];\n}"
                 :
                 : "l"(first + line % kLines * 128), "r"(int(index < lines_per_block && row < rows)));
  }
};
