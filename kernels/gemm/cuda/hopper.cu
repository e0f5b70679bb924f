// D[rows, columns] = X[rows, k] * Y[columns, k] transposed, on wgmma and TMA. X and Y are A and B, and D is C; with
// SWAP they are B and A, and D is C transposed, which puts a small m on wgmma's flexible side.
//
// Blocks are persistent, and walk over tiles of TILE_M x TILE_N. One producer thread keeps a ring of stages full.
// CONSUMERS warpgroups multiply: each a part of every tile, or with PINGPONG every other tile whole.
// In a cluster, CLUSTER_M x CLUSTER_N neighbouring tiles share their loads by multicast, and SPLIT blocks share one
// tile's k. blockIdx.y is a slice of k, whose sums a later launch adds.
#include "hopper_epilogue.cuh"
#include "repack.cuh"
#include "slices.cuh"
#include "tiling.cuh"

// Registers move only between whole warpgroups; where none need to, one warp is enough for the producer.
constexpr int kThreads = kConsumerThreads + (CONSUMER_REGISTERS ? 128 : 32);
constexpr int kProducerRegisters = CONSUMERS == 2 ? 504 - 2 * CONSUMER_REGISTERS : 32;
constexpr int kCluster = kPlane * SPLIT;

// The work of one cluster, counted in its tiles of (CLUSTER_M * TILE_M) x (CLUSTER_N * TILE_N).
struct Schedule {
  u32 rows, columns, batches, band;
  StepRange steps;
  ClusterPlace cluster;

  __device__ u32 first() const { return blockIdx.x / kCluster; }
  __device__ u32 stride() const { return gridDim.x / kCluster; }
  __device__ u32 end() const { return rows * columns * batches; }

  __device__ __forceinline__ Origin origin(u32 tile) const {
    const TilePlace at = place_tile(tile, rows, columns, band);
    return {at.batch, (at.row * CLUSTER_M + cluster.row()) * TILE_M,
            (at.column * CLUSTER_N + cluster.column()) * TILE_N};
  }
};

__device__ __forceinline__ void init_barriers(SharedLayout shared, ClusterPlace cluster) {
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage) {
    mbarrier_init(shared.full(stage), 1);
    mbarrier_init(shared.empty(stage), 4 * kTeam * kPlane);
  }
  if constexpr (SPLIT > 1) {
    mbarrier_init(shared.rings_idle(), 4 * CONSUMERS * SPLIT);
    mbarrier_init(shared.sums_delivered(), 1);
    mbarrier_expect(shared.sums_delivered(), units_owned_by(cluster.part()) * (SPLIT - 1) * kUnitBytes);
  }
  mbarrier_init_fence();
}

__device__ __forceinline__ void produce(const TensorMap& x, const TensorMap& y, const Schedule& work, Origin at,
                                        SharedLayout shared) {
  const ClusterPlace cluster = work.cluster;
  RingPosition ring;
  wait_for_previous_launch();
  for (u32 tile = work.first();; at = work.origin(tile)) {
#pragma unroll 1
    for (int step = 0; step < work.steps.count; ++step, ring.advance()) {
      const u32 full = shared.full(ring.stage);
      mbarrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
      mbarrier_expect(full, kStageBytes);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const u32 to = shared.stage(ring.stage) + panel * kPanelBytes;
        #if ROT
        const u32 turned = (step + (SWAP ? at.row / (TILE_M * CLUSTER_M) : at.column / (TILE_N * CLUSTER_N)) * ROT) % work.steps.count;
        const u32 k = u32(work.steps.first + turned) * TILE_K + panel * 64;
#else
        const u32 k = u32(work.steps.first + step) * TILE_K + panel * 64;
#endif
        FactorX::load(to, x, full, cluster.column(), cluster.row_ranks(), at.row, k, at.matrix);
        FactorY::load(to + TILE_M * 128, y, full, cluster.row(), cluster.column_ranks(), at.column, k, at.matrix);
      }
    }
    if (SPLIT > 1 || (tile += work.stride()) >= work.end()) break;
  }
  if constexpr (kPlane > 1) {  // other blocks arrive at these barriers, which must still exist then
#pragma unroll 1
    for (int i = 0; i < STAGES; ++i, ring.advance()) mbarrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
  }
}

__device__ __forceinline__ void multiply_stage(Sums& sums, u32 stage, int first_slab) {
  const u64 x = FactorX::descriptor(stage + first_slab * 64 * 128), y = FactorY::descriptor(stage + TILE_M * 128);
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < TILE_K / 16; ++i) {
    const int panel = i / 4 * kPanelBytes;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      wgmma<ELEMENT, TILE_N, TRANS_X, TRANS_Y>(sums[slab],
                                               x + (panel + slab * 64 * 128 + i % 4 * FactorX::kBytesPer16K) / 16,
                                               y + (panel + i % 4 * FactorY::kBytesPer16K) / 16, true);
    }
  }
  wgmma_commit();
}

// Each warp tells every block that writes to the stage.
__device__ __forceinline__ void release_stage(u32 empty, ClusterPlace cluster) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (kPlane > 1) {
    if (lane < kPlane) mbarrier_arrive_at(empty, cluster.first_of_plane() + lane);
  } else {
    if (lane == 0) mbarrier_arrive(empty);
  }
}

__device__ __forceinline__ void consume(int consumer, const Output& c, const TensorMap& c_map, bool by_tma,
                                        const Schedule& work, SharedLayout shared) {
  RingPosition ring;
  const int first_slab = PINGPONG ? 0 : consumer * kSlabs;
  const u32 stride = work.stride() * (PINGPONG ? 2 : 1);
#if STAGED
  StagedStore staged(c, c_map, by_tma, shared, consumer);
#endif
  for (u64 tile = work.first() + (PINGPONG ? consumer * work.stride() : 0); tile < work.end(); tile += stride) {
    Origin at = work.origin(tile);
    at.row += first_slab * 64, at.matrix += blockIdx.y * work.batches;
    Sums sums = {};
    pin_registers(sums);
    if (PINGPONG && tile != work.first()) {
      ring.skip(work.steps.count);
      barrier_sync(kTurn + consumer, 256);
    }
    u32 previous = 0;
#pragma unroll 1
    for (int step = 0; step < work.steps.count; ++step, ring.advance()) {
      mbarrier_wait(shared.full(ring.stage), ring.parity);
      multiply_stage(sums, shared.stage(ring.stage), first_slab);
      wgmma_wait<1>();
      if (step > 0) release_stage(previous, work.cluster);
      previous = shared.empty(ring.stage);
#if DEFERRED
      if (staged.pending()) staged.write_chunk();
#endif
    }
    if (PINGPONG && tile + work.stride() < work.end()) barrier_arrive(kTurn + 1 - consumer, 256);
    wgmma_wait<0>();
    pin_registers(sums);
    if (work.steps.count > 0) release_stage(previous, work.cluster);
#if STAGED
    staged.take(at, sums);
    if (!DEFERRED || tile + stride >= work.end() || work.steps.count < StagedStore::kChunks) {
#pragma unroll 1
      while (staged.pending()) staged.write_chunk();
    }
#elif SPLIT > 1
    if constexpr (kPlane == 1) cluster_wait();
    store_cluster_sum(c, at, sums, shared, work.cluster);
    break;  // such a cluster has one tile
#else
    store_directly(c, at, sums);
#endif
  }
#if STAGED
  staged.finish();
#endif
}

#if WARM
template <int Rows>
__device__ __forceinline__ void warm(const ELEMENT* data, u32 ld, u32 first_row, u32 rows, u32 first_k, u32 k) {
#pragma unroll
  for (int i = 0; i < ceil_div(Rows * WARM / 32, kConsumerThreads - 32); ++i) {
    const u32 index = i * (kConsumerThreads - 32) + threadIdx.x - (threadIdx.x >= 32) * 32, line = index / (WARM / 32);
    const u32 column = first_k + index % (WARM / 32) * 32;
    if (line < Rows && first_row + line < rows && column < k)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(data + u64(first_row + line) * ld + column));
  }
}
#endif

extern "C" __global__ void __launch_bounds__(kThreads, 1)
#if CLUSTER_M * CLUSTER_N * SPLIT > 1
    __cluster_dims__(kCluster, 1, 1)
#endif
        gemm(OUT* c, u32 m, u32 n, u32 ldc, int by_tma, u32 tile_rows, u32 tile_columns, u32 batches, u32 band,
             int steps, int steps_per_part,
#if WARM
             const ELEMENT* x_data, const ELEMENT* y_data, u32 ldx, u32 ldy, u32 k,
#endif
             const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap y,
             const __grid_constant__ TensorMap c_map) {
  extern __shared__ __align__(1024) char memory[];
  const SharedLayout shared{shared_address(memory)};
  const ClusterPlace cluster;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // the shuffle shows the compiler that it is uniform

  // Small problems are over in microseconds, so the descriptors, the barriers and the first tile's place are all
  // made ready at the same time, by different warps.
  if (warp == 0 && elect_one()) tma_prefetch_map(x), tma_prefetch_map(y);
  if (SLICED) launch_dependents();
  const StepRange own_steps = steps_of_part(blockIdx.y * SPLIT + cluster.part(), steps_per_part, steps);
  const Schedule work{tile_rows, tile_columns, batches, band, own_steps, cluster};
  Origin at;
  if (warp == 1) {
    if (elect_one()) init_barriers(shared, cluster);
  } else {
    at = work.origin(work.first());
#if WARM
    if (warp < 4 * CONSUMERS) {
      warm<TILE_M>(x_data, ldx, at.row, SWAP ? n : m, own_steps.first * TILE_K, k);
      warm<TILE_N>(y_data, ldy, at.column, SWAP ? m : n, own_steps.first * TILE_K, k);
    }
#endif
  }
  __syncwarp();
  if constexpr (kCluster > 1) cluster_arrive();
  // Without multicast, other blocks' barriers are not needed before the end.
  kPlane > 1 ? cluster_wait() : __syncthreads();

  if (warp < 4 * CONSUMERS) {
    if constexpr (CONSUMER_REGISTERS > 0) acquire_registers<CONSUMER_REGISTERS>();
    if (STAGED && by_tma && threadIdx.x == 0) tma_prefetch_map(c_map);
    consume(warp / 4, {c, m, n, ldc}, c_map, by_tma, work, shared);
  } else {
    if constexpr (CONSUMER_REGISTERS > 0) release_registers<kProducerRegisters>();
    if (warp == 4 * CONSUMERS && elect_one()) produce(x, y, work, at, shared);
    if constexpr (kPlane == 1 && SPLIT > 1) __syncwarp(), cluster_wait();
  }
}
