// C = A * B transposed for a few rows of A, where reading B once is all the work. For sm_80 and later.
//
// A block takes TILE_N rows of B and TILE_M of A. Its WARPS warps take turns along k, DEPTH * 32 at a time, and load
// straight into mma fragments: a lane's 16 bytes stand in for the k that the instruction expects, and both operands
// agree on that. There is nothing to set up before the first load. The warps' sums meet in shared memory.
// A TILE_M of 1 needs no fragments. Then each warp reads 512 bytes of one row at a time, which memory serves faster.
// n counts the columns of C. For SwiGLU, units of 8 rows of B come from its gate half and its up half in turn.
#include "mma.cuh"
#include "output.cuh"
#include "tma.cuh"

constexpr int kHalves = 1 + kInterleaved;
static_assert(TILE_M == 1 || TILE_M == 8 || TILE_M == 16, "one mma covers all rows of A");

// B is read once, so it should displace nothing.
__device__ __forceinline__ uint4 load_once(const ELEMENT* from, bool inside) {
  uint4 v = {};
  asm volatile(
      "{\n.reg .pred inside;\nsetp.ne.b32 inside, %5, 0;\n"
      "@inside ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4], %6;\n}"
      : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
      : "l"(from), "r"(int(inside)), "l"(u64(Evict::first)));
  return v;
}

// Asks L2 for the first `turn_k` of a block's rows of B. That is right at any time, so the first blocks do it before
// they wait for the previous launch, and the memory stays busy while that one ends.
__device__ __forceinline__ void prefetch_turn(const ELEMENT* b, u32 ldb, u32 n, u32 turn_k, u32 blocks) {
#if PREFETCH
  const u32 column = blockIdx.x * (TILE_N / kHalves) + threadIdx.x / kHalves;
  if (blockIdx.x < blocks && blockIdx.y + blockIdx.z == 0 && threadIdx.x < TILE_N && column < n) {
    const ELEMENT* row = b + u64(column + threadIdx.x % kHalves * n) * ldb;
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;"
                 :
                 : "l"(row), "r"(turn_k * u32(sizeof(ELEMENT))), "l"(u64(Evict::first))
                 : "memory");
  }
#endif
}

#if TILE_M == 1
extern "C" __global__ void __launch_bounds__(32 * WARPS, 32 / WARPS)
    gemm(const ELEMENT* __restrict__ a, const ELEMENT* __restrict__ b, u32 lda, u32 ldb, u32 k, u32 prefetching_blocks,
         u32 m, u32 n, u32 ldc, OUT* c_data, EPILOGUE_PARAMETERS) {
  constexpr u32 kTurn = WARPS * DEPTH * 256;
  prefetch_turn(b, ldb, n, min(k, kTurn), prefetching_blocks);
  __shared__ float partials[TILE_N][WARPS];
  const u32 row = blockIdx.y, batch = blockIdx.z, first_column = blockIdx.x * (TILE_N / kHalves);
  a += (u64(batch) * m + row) * lda;
  b += (u64(batch) * kHalves * n + first_column) * ldb;
  wait_for_previous_launch();

  float accum[TILE_N] = {};
#pragma unroll 1
  for (u32 first_k = threadIdx.x * 8; first_k < k; first_k += kTurn) {
    if (PREFETCH && first_k + kTurn >= k) launch_dependents();
    uint4 b_words[DEPTH][TILE_N], a_words[DEPTH] = {};
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) {
      const u32 own_k = first_k + d * WARPS * 256;
#pragma unroll
      for (int j = 0; j < TILE_N; ++j) {
        const bool inside = first_column + j / kHalves < n && own_k < k;
        b_words[d][j] = load_once(b + u64(j / kHalves + j % kHalves * n) * ldb + own_k, inside);
      }
      if (own_k < k) a_words[d] = *reinterpret_cast<const uint4*>(a + own_k);
    }
#pragma unroll
    for (int i = 0; i < DEPTH * TILE_N; ++i) {
      const uint4 x = a_words[i / TILE_N], y = b_words[i / TILE_N][i % TILE_N];
      const u32 xs[] = {x.x, x.y, x.z, x.w}, ys[] = {y.x, y.y, y.z, y.w};
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const float2 p = unpack2<ELEMENT>(xs[word]), q = unpack2<ELEMENT>(ys[word]);
        accum[i % TILE_N] = fmaf(p.y, q.y, fmaf(p.x, q.x, accum[i % TILE_N]));
      }
    }
  }

  launch_dependents();
#pragma unroll
  for (int j = 0; j < TILE_N; ++j) {
#pragma unroll
    for (int apart = 16; apart; apart /= 2) accum[j] += __shfl_xor_sync(~0u, accum[j], apart);
    if (threadIdx.x % 32 == 0) partials[j][threadIdx.x / 32] = accum[j];
  }
  __syncthreads();
  if (threadIdx.x < TILE_N / kHalves) {
    float totals[2] = {};  // the second is the up half
#pragma unroll
    for (int i = 0; i < WARPS * kHalves; ++i) {
      totals[i / WARPS] += partials[kHalves * threadIdx.x + i / WARPS][i % WARPS];
    }
    const Output c = Output::of(c_data, m, n, ldc, EPILOGUE_ARGUMENTS).matrix(batch);
    c.put(row, first_column + threadIdx.x, totals[0], totals[1]);
  }
}
#else
constexpr int kUnits = TILE_N / 8;

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1)
    gemm(const ELEMENT* __restrict__ a, const ELEMENT* __restrict__ b, u32 lda, u32 ldb, u32 k, u32 prefetching_blocks,
         u32 m, u32 n, u32 ldc, OUT* c_data, EPILOGUE_PARAMETERS) {
  constexpr u32 kTurn = WARPS * DEPTH * 32;
  prefetch_turn(b, ldb, n, min(k, kTurn), prefetching_blocks);
  __shared__ float4 partials[WARPS][kUnits][32];
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, batch = blockIdx.z;
  const u32 row = blockIdx.y * TILE_M + lane / 4, first_column = blockIdx.x * (TILE_N / kHalves);
  a += (u64(batch) * m + row) * lda;
  b += (u64(batch) * kHalves * n + first_column + lane / 4) * ldb;

  wait_for_previous_launch();
  const Output c = Output::of(c_data, m, n, ldc, EPILOGUE_ARGUMENTS).matrix(batch);
  if (kFused && threadIdx.x < 128) {
    c.epilogue.at(blockIdx.y * TILE_M, first_column).prefetch<TILE_M, TILE_N / kHalves>(threadIdx.x);
  }

  float accum[kUnits][4] = {};
#pragma unroll 1
  for (u32 first_k = warp * DEPTH * 32; first_k < k; first_k += kTurn) {
    if (PREFETCH && first_k + kTurn >= k) launch_dependents();
    const u32 own_k = first_k + lane % 4 * 8;
    uint4 b_words[kUnits][DEPTH], a_words[2][DEPTH] = {};
#pragma unroll
    for (int j = 0; j < kUnits; ++j) {
#pragma unroll
      for (int d = 0; d < DEPTH; ++d) {
        const bool inside = first_column + lane / 4 + 8 * (j / kHalves) < n && own_k + 32 * d < k;
        b_words[j][d] = load_once(b + u64(8 * (j / kHalves) + j % kHalves * n) * ldb + own_k + 32 * d, inside);
      }
    }
#pragma unroll
    for (int i = 0; i < TILE_M / 8; ++i) {
#pragma unroll
      for (int d = 0; d < DEPTH; ++d) {
        if (row + 8 * i < m && own_k + 32 * d < k) {
          a_words[i][d] = *reinterpret_cast<const uint4*>(a + u64(8 * i) * lda + own_k + 32 * d);
        }
      }
    }
    __syncwarp();  // keeps every load ahead of the first product
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) {
      const uint4 upper = a_words[0][d], lower = a_words[1][d];
#pragma unroll
      for (int j = 0; j < kUnits; ++j) {
        mma<ELEMENT>(accum[j], {upper.x, lower.x, upper.y, lower.y}, b_words[j][d].x, b_words[j][d].y);
        mma<ELEMENT>(accum[j], {upper.z, lower.z, upper.w, lower.w}, b_words[j][d].z, b_words[j][d].w);
      }
    }
  }

  launch_dependents();
#pragma unroll
  for (int j = 0; j < kUnits; ++j) partials[warp][j][lane] = {accum[j][0], accum[j][1], accum[j][2], accum[j][3]};
  __syncthreads();
#pragma unroll 1
  for (u32 j = warp; j < kUnits / kHalves; j += WARPS) {
    float totals[8] = {};  // the last four are the up half
#pragma unroll
    for (int i = 0; i < WARPS * kHalves; ++i) {
      const float4 v = partials[i / kHalves][kHalves * j + i % kHalves][lane];
      float* total = totals + i % kHalves * 4;
      total[0] += v.x, total[1] += v.y, total[2] += v.z, total[3] += v.w;
    }
    const u32 column = first_column + 8 * j + lane % 4 * 2;
    c.put(row, column, {totals[0], totals[1]}, totals + 4);
    if constexpr (TILE_M == 16) c.put(row + 8, column, {totals[2], totals[3]}, totals + 6);
  }
}
#endif
