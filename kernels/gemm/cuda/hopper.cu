// D[rows, columns] = X[rows, k] * Y[columns, k] transposed, on wgmma and TMA. X and Y are A and B, and D is C; with
// SWAP they are B and A, and D is C transposed, which puts a small m on wgmma's flexible side.
//
// A block makes a tile of TILE_M x TILE_N, or if PERSISTENT many. One producer thread keeps a ring of stages full.
// CONSUMERS warpgroups multiply: each a part of every tile, or with PINGPONG every other tile whole.
// In a cluster, CLUSTER_M x CLUSTER_N neighbouring tiles share their loads by multicast, and SPLIT blocks share one
// tile's k. blockIdx.y is the split of k whose partial sums a later launch adds.
// With STREAM_K, persistent blocks cut the last tiles along k, so that all end together.
// If GROUPED, `batches` counts the groups: each has its own B, and those rows of A and C that `offsets` gives it.
// With FP8's block scales a second producer warp copies those, and consumers apply them as they promote their sums.
#include "hopper_mainloop.cuh"
#include "hopper_pace.cuh"
#include "hopper_prefetch.cuh"
#include "hopper_ring_store.cuh"
#include "hopper_split.cuh"
#include "repack.cuh"
#include "split_k.cuh"

// Registers move only between whole warpgroups; where none need to, the producer has only the warps that it uses.
constexpr int kThreads = kConsumerThreads + (CONSUMER_REGISTERS ? 128 : kBlockScaled ? 64 : 32);
constexpr int kProducerRegisters = CONSUMERS == 2 ? 504 - 2 * CONSUMER_REGISTERS : 32;

__device__ __forceinline__ void init_barriers(SharedLayout shared) {
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage) {
    mbarrier_init(shared.full(stage), 1 + 32 * kBlockScaled);
    mbarrier_init(shared.empty(stage), 4 * kTeam * kPlane);
  }
  if constexpr (SPLIT > 1) init_split_barriers(shared);
  mbarrier_init_fence();
}

__device__ __forceinline__ void produce(const TensorMap& x, const TensorMap& y, const Schedule& work, Origin at,
                                        int loaded_bytes, Pace pace, SharedLayout shared) {
  const ClusterPlace cluster = work.cluster;
  RingPosition ring;
  for (u32 turn = work.first(); !GROUPED || turn < work.end(); at = work.origin(work.task(turn).tile)) {
    const StepRange steps = work.task(turn).steps;
#pragma unroll 1
    for (int step = 0; step < steps.count; ++step, ring.advance()) {
      const u32 full = shared.full(ring.stage);
      mbarrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
      mbarrier_expect(full, loaded_bytes + (WIDTH_UNIT ? at.width() * 128 * kPanels : 0));
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const u32 to = shared.stage(ring.stage) + panel * kPanelBytes;
        const u32 k = u32(steps.first + step) * TILE_K + panel * kPanelK;
        OperandX::load(to, x, full, cluster.column(), cluster.row_ranks(), at.row, k,
                       SWAP ? at.matrix : at.matrix_of_a());
#pragma unroll 1
        for (u32 done = 0; done < at.width(); done += kRowsPerLoadOfY) {
          OperandY::load(to + (TILE_M + done) * 128, y, full, cluster.row(), cluster.column_ranks(), at.column + done,
                         k, SWAP ? at.matrix_of_a() : at.matrix);
        }
      }
      pace.wait();
    }
    if (!PERSISTENT || (turn += work.stride()) >= work.end()) break;
  }
  if constexpr (kPlane > 1) {  // other blocks arrive at these barriers, which must still exist then
#pragma unroll 1
    for (int i = 0; i < STAGES; ++i, ring.advance()) mbarrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
  }
}

#if PERSISTENT
__device__ __forceinline__ void consume(int consumer, const Destination& to, const Schedule& work, SharedLayout shared,
                                        Handover handover) {
  const int first_slab = PINGPONG ? 0 : consumer * kSlabs;
  const u32 end = GROUPED ? __shfl_sync(~0u, work.end(), 0) : work.end();
  const u32 stride = work.stride() * (PINGPONG ? 2 : 1);
  RingPosition ring;
#if STAGED
  StagedStore staged(to, shared, consumer);
#endif
  for (u32 turn = work.first() + (PINGPONG ? consumer * work.stride() : 0); turn < end; turn += stride) {
    const Task task = work.task(turn);
    const Origin at = work.output_origin(task.tile, first_slab).uniform();
    if (GROUPED && !SWAP && !PINGPONG && at.row >= at.end) {
#if DEFERRED
      staged.flush();
#endif
      skip_tile(work, shared, ring);
      continue;
    }
    if (!task.hands_over) start_epilogue<TILE_N>(to, at, shared, consumer);
    Accumulators<TILE_N> accum = {};
    if constexpr (STREAM_K) __builtin_assume(task.steps.count > 0);  // or ptxas serialises the products
    if (task.resumes) handover.receive(accum);
    if (PINGPONG && turn != work.first()) {
      ring.skip(work.steps.count);
      barrier_sync(kTurn + consumer, 256);
    }
    // Where nothing else hides the stores, the first consumer takes its last LEAD steps alone, and stores its rows
    // while the second catches up.
    const bool staggered = LEAD && task.steps.count > STAGES && (!DEFERRED || turn + stride >= end);
    const auto meanwhile = [&] {
#if STAGED
      staged.prepare(at, !task.hands_over);
#endif
    };
    const u32 in_use = multiply_tile(accum, first_slab, at.width(), task.steps.count, work, shared, ring, meanwhile,
                                     staggered && consumer == 1 ? task.steps.count - LEAD : -1);
    if (staggered && consumer == 0) barrier_arrive(kTurn, 256);
    if (PINGPONG && turn + work.stride() < end) barrier_arrive(kTurn + 1 - consumer, 256);
    finish_tile(accum, in_use, work.cluster);
    if (task.hands_over) {
      handover.send(accum, blockIdx.x + kCluster);
      continue;
    }
#if STAGED
    staged.take(at, accum);
    if (!DEFERRED || turn + stride >= end || work.task(turn + stride).steps.count < StagedStore::Tile::kCount) {
      staged.flush();
    }
#else
    store_directly<TILE_N>(to, at, accum);
#endif
  }
#if STAGED
  staged.finish();
#endif
}
#else
__device__ __forceinline__ void consume(int consumer, const Destination& to, const Schedule& work, SharedLayout shared,
                                        Handover) {
  Origin at = work.output_origin(work.first(), consumer * kSlabs);
  at.column += work.cluster.part() * kOwnedColumns;
  asm volatile("" : "+r"(at.matrix), "+r"(at.row), "+r"(at.column));  // now, while the first loads are under way
  start_epilogue<kOwnedColumns>(to, at, shared, consumer);
#if STAGED
  const RingStore<kOwnedColumns> ring_store(to, at);
  Chunks<kOwnedColumns> chunks;
#pragma unroll
  for (int part = 0; part < RESIDUAL * chunks.kCount; ++part) chunks.fetch_residual(to, at, part);
#endif
  Accumulators<TILE_N> accum = {};
  RingPosition ring;
  const u32 in_use = multiply_tile(accum, consumer * kSlabs, TILE_N, work.steps.count, work, shared, ring, [] {});
  finish_tile(accum, in_use, work.cluster);
#if SPLIT > 1
  Accumulators<kOwnedColumns> totals = {};
  if constexpr (kPlane == 1) cluster_wait();
  add_over_cluster(totals, accum, shared, work.cluster);
#else
  const auto& totals = accum;
#endif
#if STAGED
  chunks.take(at, totals, shared, consumer);
  ring_store.store(chunks, shared.epilogue() + kInboxBytes, consumer);
#else
  store_directly<kOwnedColumns>(to, at, totals);
#endif
}
#endif

extern "C" __global__ void __launch_bounds__(kThreads, 1)
#if CLUSTER_M * CLUSTER_N * SPLIT > 1
    __cluster_dims__(kCluster, 1, 1)
#endif
        gemm(const char* x_data, const char* y_data, u32 x_row_bytes, u32 y_row_bytes, u32 prefetched_x_rows,
             u32 prefetched_rows, u32 lines_per_block, int steps, int steps_per_part, int loaded_bytes, u32 tile_rows,
             u32 tile_columns, u32 band, u32 per_matrix, u32 per_band, u32 per_height, u32 per_last_height,
             u32 last_row, u32 last_column, u32 batches, u32 step_ns, u32 m, u32 n, u32 ldc, OUT* c,
             const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap y,
             const __grid_constant__ TensorMap c_map, u32 k_blocks, const int* offsets, EPILOGUE_PARAMETERS,
             u32 last_full_wave, u32 extra_steps, float4* handed_over, u32* flags) {
  if constexpr (PREFETCH > 0) {
    Prefetch{x_data, y_data, x_row_bytes, y_row_bytes, prefetched_x_rows, prefetched_rows, lines_per_block}
        .start<kThreads>();
  }
  extern __shared__ __align__(1024) char memory[];
  const SharedLayout shared{shared_address(memory)};
  const ClusterPlace cluster;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // the shuffle shows the compiler that it is uniform

  // Small problems are over in microseconds, so the descriptors, the barriers and the first tile's place are all
  // made ready at the same time, by different warps.
  if (warp == 0 && elect_one()) tma_prefetch_map(x), tma_prefetch_map(y);
  const StepRange own_steps = steps_of_part(blockIdx.y * SPLIT + cluster.part(), steps_per_part, steps);
  uint2* const group_ends = reinterpret_cast<uint2*>(memory + (shared.tables() - shared.base));
  const Reciprocals reciprocals{per_matrix, per_band, per_height, per_last_height};
  Schedule work{tile_rows, tile_columns, batches,   band,    reciprocals,
                last_row,  last_column,  own_steps, cluster, {group_ends, batches}};
  if constexpr (STREAM_K)
    work.last_waves = {work.first(), work.stride(), last_full_wave, work.tiles(), u32(steps), extra_steps};
  if constexpr (GROUPED) wait_for_previous_launch(), work.groups.build(offsets, m);
  Origin first;
  if (warp == 1 && elect_one()) init_barriers(shared);
  if (warp == 4 * CONSUMERS && (!GROUPED || work.first() < work.end()))
    first = work.origin(work.task(work.first()).tile);
  __syncwarp();
  if constexpr (kCluster > 1) cluster_arrive();
  // Without multicast, other blocks' barriers are not needed before the end.
  kPlane > 1 ? cluster_wait() : __syncthreads();
  // All of that may have run while the kernel before this one was ending, and so may the next one's set-up.
  wait_for_previous_launch();
  launch_dependents();

  if (warp < 4 * CONSUMERS) {
    if constexpr (CONSUMER_REGISTERS > 0) acquire_registers<CONSUMER_REGISTERS>();
    if (BY_TMA && !kStoresByThreads && threadIdx.x == 0) tma_prefetch_map(c_map);
    consume(warp / 4, {Output::of(c, m, n, ldc, EPILOGUE_ARGUMENTS), c_map}, work, shared, {handed_over, flags});
  } else {
    if constexpr (CONSUMER_REGISTERS > 0) release_registers<kProducerRegisters>();
    if (warp == 4 * CONSUMERS && elect_one()) produce(x, y, work, first, loaded_bytes, Pace(step_ns), shared);
    if (kBlockScaled && warp == 4 * CONSUMERS + 1) {
      BlockScales{scale_a, scale_b, m, n << kInterleaved, k_blocks}.produce(work, shared);
    }
    if constexpr (kPlane == 1 && SPLIT > 1) __syncwarp(), cluster_wait();
  }
}
