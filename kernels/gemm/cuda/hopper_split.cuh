// Split-K inside a cluster. Every block owns TILE_N / SPLIT columns of the tile, receives the other blocks' sums for
// them in its shared memory, and adds them in the order of k, so that the result is the same every time.
#pragma once
#include "hopper_epilogue.cuh"

constexpr int kOwnedColumns = TILE_N / SPLIT;
static_assert(kOwnedColumns % 8 == 0, "columns are owned in units of 8: four accumulators in each thread");

constexpr int kUnitBytes = kConsumerThreads * 16;
constexpr int kMessageBytes = kSlabs * kOwnedColumns / 8 * kUnitBytes;  // from one block to another
constexpr int kInboxBytes = SPLIT > 1 ? SPLIT * kMessageBytes : 0;

__device__ __forceinline__ void init_split_barriers(SharedLayout shared) {
  mbarrier_init(shared.rings_idle(), 4 * CONSUMERS * SPLIT);
  mbarrier_init(shared.sums_delivered(), 1);
  mbarrier_expect(shared.sums_delivered(), (SPLIT - 1) * kMessageBytes);
}

__device__ __forceinline__ void add_over_cluster(Accumulators<kOwnedColumns>& totals, const Accumulators<TILE_N>& accum,
                                                 SharedLayout shared, ClusterPlace cluster) {
  constexpr int kUnits = kOwnedColumns / 8;
  if constexpr (EPILOGUE_BYTES == 0) {  // the inbox is too big for a place of its own, and takes the ring's
    if (threadIdx.x % 32 < SPLIT) mbarrier_arrive_at(shared.rings_idle(), cluster.same_tile_in(threadIdx.x % 32));
    mbarrier_wait(shared.rings_idle(), 0);
  }
  const u32 inbox = shared.epilogue() + threadIdx.x * 16, message = inbox + cluster.part() * kMessageBytes;
#pragma unroll
  for (int owner = 0; owner < SPLIT; ++owner) {
    const u32 rank = cluster.same_tile_in(owner);
    const u32 to = cluster_address(message, rank), delivered = cluster_address(shared.sums_delivered(), rank);
#pragma unroll
    for (int unit = 0; unit < kSlabs * kUnits; ++unit) {
      const float* d = &accum[unit / kUnits][(owner * kUnits + unit % kUnits) * 4];
      const uint4 bits{__float_as_uint(d[0]), __float_as_uint(d[1]), __float_as_uint(d[2]), __float_as_uint(d[3])};
      if (owner == cluster.part()) {
        store_shared(message + unit * kUnitBytes, bits);
      } else {
        send_to_cluster(to + unit * kUnitBytes, delivered, bits);
      }
    }
  }
  mbarrier_wait(shared.sums_delivered(), 0);
#pragma unroll
  for (int unit = 0; unit < kSlabs * kUnits; ++unit) {
    float* total = &totals[unit / kUnits][unit % kUnits * 4];
#pragma unroll
    for (int sender = 0; sender < SPLIT; ++sender) {
      const uint4 bits = load_shared(inbox + sender * kMessageBytes + unit * kUnitBytes);
      total[0] += __uint_as_float(bits.x), total[1] += __uint_as_float(bits.y);
      total[2] += __uint_as_float(bits.z), total[3] += __uint_as_float(bits.w);
    }
  }
}
