// D[rows, columns] = X[rows, k] * Y[columns, k] transposed, on wgmma and TMA. X and Y are A and B, and D is C; with
// SWAP they are B and A, and D is C transposed, which puts a small m on wgmma's flexible side.
//
// A block makes a tile of TILE_M x TILE_N, or if PERSISTENT many. One producer thread keeps a ring of stages full.
// CONSUMERS warpgroups multiply: each a part of every tile, or with PINGPONG every other tile whole.
// In a cluster, CLUSTER_M x CLUSTER_N neighbouring tiles share their loads by multicast, and SPLIT blocks share one
// tile's k. blockIdx.y is a slice of k, whose sums a later launch adds.
#include "hopper_split.cuh"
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
  u32 last_row, last_column;  // where the last tiles start
  StepRange steps;
  ClusterPlace cluster;

  __device__ u32 first() const { return blockIdx.x / kCluster; }
  __device__ u32 stride() const { return gridDim.x / kCluster; }
  __device__ u32 end() const { return rows * columns * batches; }

  // TMA fills a line with zeros more slowly than it loads one. So a tile that would stick out is moved back, and
  // writes some of its neighbour's elements a second time, with the same values.
  __device__ __forceinline__ Origin origin(u32 tile) const {
    const TilePlace at = place_tile(tile, rows, columns, band);
    return {at.batch, min((at.row * CLUSTER_M + cluster.row()) * TILE_M, last_row),
            min((at.column * CLUSTER_N + cluster.column()) * TILE_N, last_column)};
  }

  // The slices' partial sums follow each other like further batches.
  __device__ __forceinline__ Origin output_origin(u32 tile, int first_slab) const {
    const Origin at = origin(tile);
    return {at.matrix + blockIdx.y * batches, at.row + 64 * first_slab, at.column};
  }
};

__device__ __forceinline__ void init_barriers(SharedLayout shared) {
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage) {
    mbarrier_init(shared.full(stage), 1);
    mbarrier_init(shared.empty(stage), 4 * kTeam * kPlane);
  }
  if constexpr (SPLIT > 1) init_split_barriers(shared);
  mbarrier_init_fence();
}

__device__ __forceinline__ void produce(const TensorMap& x, const TensorMap& y, const Schedule& work, Origin at,
                                        int loaded_bytes, SharedLayout shared) {
  const ClusterPlace cluster = work.cluster;
  RingPosition ring;
  wait_for_previous_launch();
  for (u32 tile = work.first();; at = work.origin(tile)) {
#pragma unroll 1
    for (int step = 0; step < work.steps.count; ++step, ring.advance()) {
      const u32 full = shared.full(ring.stage);
      mbarrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
      mbarrier_expect(full, loaded_bytes);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const u32 to = shared.stage(ring.stage) + panel * kPanelBytes;
        const u32 k = u32(work.steps.first + step) * TILE_K + panel * kPanelK;
        FactorX::load(to, x, full, cluster.column(), cluster.row_ranks(), at.row, k, at.matrix);
        FactorY::load(to + TILE_M * 128, y, full, cluster.row(), cluster.column_ranks(), at.column, k, at.matrix);
      }
    }
    if (!PERSISTENT || (tile += work.stride()) >= work.end()) break;
  }
  if constexpr (kPlane > 1) {  // other blocks arrive at these barriers, which must still exist then
#pragma unroll 1
    for (int i = 0; i < STAGES; ++i, ring.advance()) mbarrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
  }
}

__device__ __forceinline__ void multiply_stage(Sums<TILE_N>& sums, u32 stage, int first_slab) {
  const u64 x = FactorX::descriptor(stage + first_slab * 64 * 128), y = FactorY::descriptor(stage + TILE_M * 128);
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < 4 * kPanels; ++i) {
    const int panel = i / 4 * kPanelBytes;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      wgmma<ELEMENT, TILE_N, TRANS_X, TRANS_Y>(sums[slab],
                                               x + (panel + slab * 64 * 128 + i % 4 * FactorX::kBytesPerProduct) / 16,
                                               y + (panel + i % 4 * FactorY::kBytesPerProduct) / 16, true);
    }
  }
  wgmma_commit();
}

// Each warp tells every block that writes to the stage. A barrier of 0 stands for no stage.
__device__ __forceinline__ void release_stage(u32 empty, ClusterPlace cluster) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (kPlane > 1) {
    if (empty && lane < kPlane) mbarrier_arrive_at(empty, cluster.first_of_plane() + lane);
  } else {
    if (empty && lane == 0) mbarrier_arrive(empty);
  }
}

// All products of one tile, but for the wait for the last. Returns the barrier that releases its stage.
template <class Meanwhile>
__device__ __forceinline__ u32 multiply_tile(Sums<TILE_N>& sums, int first_slab, const Schedule& work,
                                             SharedLayout shared, RingPosition& ring, Meanwhile meanwhile) {
  u32 in_use = 0;
  pin_registers(sums);
#pragma unroll 1
  for (int step = 0; step < work.steps.count; ++step, ring.advance()) {
    mbarrier_wait(shared.full(ring.stage), ring.parity);
    multiply_stage(sums, shared.stage(ring.stage), first_slab);
    wgmma_wait<1>();
    release_stage(in_use, work.cluster);
    in_use = shared.empty(ring.stage);
    meanwhile();
  }
  return in_use;
}

__device__ __forceinline__ void finish_tile(Sums<TILE_N>& sums, u32 in_use, ClusterPlace cluster) {
  wgmma_wait<0>();
  pin_registers(sums);
  release_stage(in_use, cluster);
}

#if PERSISTENT
__device__ __forceinline__ void consume(int consumer, const Destination& to, const Schedule& work,
                                        SharedLayout shared) {
  const int first_slab = PINGPONG ? 0 : consumer * kSlabs;
  const u32 stride = work.stride() * (PINGPONG ? 2 : 1);
  RingPosition ring;
#if STAGED
  StagedStore staged(to, shared, consumer);
#endif
  for (u32 tile = work.first() + (PINGPONG ? consumer * work.stride() : 0); tile < work.end(); tile += stride) {
    const Origin at = work.output_origin(tile, first_slab);
    Sums<TILE_N> sums = {};
    if (PINGPONG && tile != work.first()) {
      ring.skip(work.steps.count);
      barrier_sync(kTurn + consumer, 256);
    }
    const u32 in_use = multiply_tile(sums, first_slab, work, shared, ring, [&] {
#if DEFERRED
      if (staged.pending()) staged.write_chunk();
#endif
    });
    if (PINGPONG && tile + work.stride() < work.end()) barrier_arrive(kTurn + 1 - consumer, 256);
    finish_tile(sums, in_use, work.cluster);
#if STAGED
    staged.take(at, sums);
    if (!DEFERRED || tile + stride >= work.end() || work.steps.count < StagedStore::Tile::kCount) {
#pragma unroll 1
      while (staged.pending()) staged.write_chunk();
    }
#else
    store_directly<TILE_N>(to.c, at, sums);
#endif
  }
#if STAGED
  staged.finish();
#endif
}
#else
__device__ __forceinline__ void consume(int consumer, const Destination& to, const Schedule& work,
                                        SharedLayout shared) {
  Origin at = work.output_origin(work.first(), consumer * kSlabs);
  at.column += work.cluster.part() * kOwnedColumns;
  asm volatile("" : "+r"(at.matrix), "+r"(at.row), "+r"(at.column));  // now, while the first loads are under way
  Sums<TILE_N> sums = {};
  RingPosition ring;
  finish_tile(sums, multiply_tile(sums, consumer * kSlabs, work, shared, ring, [] {}), work.cluster);
#if SPLIT > 1
  Sums<kOwnedColumns> totals = {};
  if constexpr (kPlane == 1) cluster_wait();
  add_over_cluster(totals, sums, shared, work.cluster);
#else
  const auto& totals = sums;
#endif
#if STAGED
  store_through_ring<kOwnedColumns>(to, at, totals, shared.epilogue() + kInboxBytes, consumer);
#else
  store_directly<kOwnedColumns>(to.c, at, totals);
#endif
}
#endif

extern "C" __global__ void __launch_bounds__(kThreads, 1)
#if CLUSTER_M * CLUSTER_N * SPLIT > 1
    __cluster_dims__(kCluster, 1, 1)
#endif
        gemm(OUT* c, u32 m, u32 n, u32 ldc, u32 tile_rows, u32 tile_columns, u32 batches, u32 band, u32 last_row,
             u32 last_column, int steps, int steps_per_part, int loaded_bytes, const __grid_constant__ TensorMap x,
             const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap c_map) {
  extern __shared__ __align__(1024) char memory[];
  const SharedLayout shared{shared_address(memory)};
  const ClusterPlace cluster;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // the shuffle shows the compiler that it is uniform

  // Small problems are over in microseconds, so the descriptors, the barriers and the first tile's place are all
  // made ready at the same time, by different warps.
  if (warp == 0 && elect_one()) tma_prefetch_map(x), tma_prefetch_map(y);
  if (SLICED) launch_dependents();
  const StepRange own_steps = steps_of_part(blockIdx.y * SPLIT + cluster.part(), steps_per_part, steps);
  const Schedule work{tile_rows, tile_columns, batches, band, last_row, last_column, own_steps, cluster};
  Origin first;
  if (warp == 1 && elect_one()) init_barriers(shared);
  if (warp == 4 * CONSUMERS) first = work.origin(work.first());
  __syncwarp();
  if constexpr (kCluster > 1) cluster_arrive();
  // Without multicast, other blocks' barriers are not needed before the end.
  kPlane > 1 ? cluster_wait() : __syncthreads();

  if (warp < 4 * CONSUMERS) {
    if constexpr (CONSUMER_REGISTERS > 0) acquire_registers<CONSUMER_REGISTERS>();
    if (BY_TMA && threadIdx.x == 0) tma_prefetch_map(c_map);
    consume(warp / 4, {{c, m, n, ldc}, c_map}, work, shared);
  } else {
    if constexpr (CONSUMER_REGISTERS > 0) release_registers<kProducerRegisters>();
    if (warp == 4 * CONSUMERS && elect_one()) produce(x, y, work, first, loaded_bytes, shared);
    if constexpr (kPlane == 1 && SPLIT > 1) __syncwarp(), cluster_wait();
  }
}
