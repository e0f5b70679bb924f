// A consumer's main loop in the Hopper kernel: it multiplies the stages of one tile as they arrive, and releases them.
#pragma once
#include "hopper_epilogue.cuh"
#include "hopper_scales.cuh"

// Each warp tells every block that writes to the stage. A barrier of 0 stands for no stage.
__device__ __forceinline__ void release_stage(u32 empty, ClusterPlace cluster) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (kPlane > 1) {
    if (empty && lane < kPlane) mbarrier_arrive_at(empty, cluster.first_of_plane() + lane);
  } else {
    if (empty && lane == 0) mbarrier_arrive(empty);
  }
}

// Whether a condition holds in all threads of this consumer. They must agree on whether to wait for their products.
__device__ __forceinline__ bool in_whole_warpgroup(bool condition) {
  u32 all;
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\nbar.red.and.pred p, %1, 128, p;\nselp.b32 %0, 1, 0, p;\n}"
               : "=r"(all)
               : "r"(kVote + (CONSUMERS > 1 ? threadIdx.x / 128 : 0)), "r"(int(condition))
               : "memory");
  return all;
}

#if X_FROM_REGISTERS
// wgmma transposes only 16-bit types. So an X of tf32 that is not stored along k goes through the registers, half a
// panel at a time: one half loads while the other is multiplied.
struct HalfPanel {
  u32 x[2][kSlabs][4];

  __device__ __forceinline__ void multiply(Accumulators<TILE_N>& accum, u32 panel, int half, int first_slab) {
    const u32 lane = threadIdx.x % 32, row = threadIdx.x % 128 / 32 * 16 + lane / 4;
    const u32 upper = lane / 16;  // these lanes load their two k in the other order, which spreads all over the banks
    const char* strip =
        static_cast<const char*>(__cvta_shared_to_generic(panel + first_slab * 64 * 128)) + row / 32 * 4096;
#pragma unroll
    for (int i = 0; i < 4 * kSlabs; ++i) {
      const int product = i / 2 / kSlabs, slab = i / 2 % kSlabs, lower = i % 2;
      const auto load = [&](u32 deeper) {
        const u32 offset = swizzled((lane % 4 + 4 * deeper) * 128 + (row % 32 + 8 * lower) * 4);
        return *reinterpret_cast<const u32*>(strip + offset + slab * 64 * 128 + (2 * half + product) * 8 * 128);
      };
      const u32 first = load(upper), second = load(1 - upper);
      x[product][slab][lower] = upper ? second : first, x[product][slab][2 + lower] = upper ? first : second;
    }
    const u64 y = OperandY::descriptor(panel + TILE_M * 128);
    pin_registers(x);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 2 * kSlabs; ++i) {
      wgmma_from_registers<f32, TILE_N>(accum[i % kSlabs], x[i / kSlabs][i % kSlabs], y + 2 * (2 * half + i / kSlabs),
                                        true);
    }
    wgmma_commit();
  }
};

#elif !PROMOTED_N
// `width` is TILE_N, but for the narrowed tiles of a group. With EARLY_RELEASE it waits for the step before once two
// products are queued, and calls `previous_ended`.
template <int Width = TILE_N, class Callback>
__device__ __forceinline__ void multiply_stage(Accumulators<TILE_N>& accum, u32 stage, int first_slab, u32 width,
                                               Callback previous_ended) {
  if constexpr (Width > kRowsPerLoadOfY) {
    if (width < Width) return multiply_stage<Width - kRowsPerLoadOfY>(accum, stage, first_slab, width, previous_ended);
  }
  const u64 x = OperandX::descriptor(stage + first_slab * 64 * 128), y = OperandY::descriptor(stage + TILE_M * 128);
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < 4 * kPanels; ++i) {
    if (EARLY_RELEASE && i == 2) wgmma_commit(), wgmma_wait<1>(), previous_ended();
    const int panel = i / 4 * kPanelBytes;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      wgmma<ELEMENT, Width, TRANS_X, TRANS_Y>(accum[slab],
                                              x + (panel + slab * 64 * 128 + i % 4 * OperandX::kBytesPerProduct) / 16,
                                              y + (panel + i % 4 * OperandY::kBytesPerProduct) / 16, true);
    }
  }
  wgmma_commit();
}

#else
// FP8 tensor cores keep only about 14 bits of a sum. So they sum one panel, 128 of k, into registers of its own, and
// ordinary arithmetic adds that to the accumulators, times the block's scales. This promotion is done in pieces of one
// slab by PROMOTED_N columns. Meanwhile the tensor cores serve another consumer, or if IN_FLIGHT is 2 the next piece.
constexpr int kPiecesAcross = TILE_N / PROMOTED_N, kPieces = kPanels * kSlabs * kPiecesAcross;

struct Piece {
  int panel, slab, column;

  __device__ constexpr Piece(int index)
      : panel(index / kPiecesAcross / kSlabs),
        slab(index / kPiecesAcross % kSlabs),
        column(index % kPiecesAcross * PROMOTED_N) {}
};

__device__ __forceinline__ void multiply_piece(float* partial, Piece piece, u32 stage, int first_slab) {
  const u64 x = OperandX::descriptor(stage + first_slab * 64 * 128), y = OperandY::descriptor(stage + TILE_M * 128);
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int offset = piece.panel * kPanelBytes + 32 * i;
    wgmma<ELEMENT, PROMOTED_N>(partial, x + (offset + piece.slab * 64 * 128) / 16,
                               y + (offset + piece.column * 128) / 16, i > 0);
  }
  wgmma_commit();
}

template <class Meanwhile>
__device__ __forceinline__ void multiply_and_promote(Accumulators<TILE_N>& accum, SharedLayout shared, int stage,
                                                     int first_slab, ClusterPlace cluster, Meanwhile meanwhile) {
  float partials[IN_FLIGHT][PROMOTED_N / 2];
#pragma unroll
  for (int i = 0; i < IN_FLIGHT - 1; ++i) multiply_piece(partials[i], i, shared.stage(stage), first_slab);
#pragma unroll
  for (int i = 0; i < kPieces; ++i) {
    const Piece piece(i);
    const int ahead = i + IN_FLIGHT - 1;
    if (ahead < kPieces) multiply_piece(partials[ahead % IN_FLIGHT], ahead, shared.stage(stage), first_slab);
    if (i == 0) meanwhile();
    FragmentScales<PROMOTED_N> scales;
    if (kBlockScaled) scales.load(scales_in(shared, stage, piece.panel), first_slab + piece.slab, piece.column);
    ahead < kPieces ? wgmma_wait<IN_FLIGHT - 1>() : wgmma_wait<0>();
    auto& partial = partials[i % IN_FLIGHT];
    pin_registers(partial);
    if (i == kPieces - 1) release_stage(shared.empty(stage), cluster);
    float* total = &accum[piece.slab][piece.column / 2];
#pragma unroll
    for (int j = 0; j < PROMOTED_N / 2; ++j) total[j] += kBlockScaled ? scales.of(j) * partial[j] : partial[j];
    pin_registers(accum[piece.slab]);
  }
}
#endif

// All products of one tile, but for the wait for the last. Returns the barrier that releases its stage.
// `meanwhile` is called once a step, while the tensor cores are busy. Before step `pause_at` it waits for its turn.
template <class Meanwhile>
__device__ __forceinline__ u32 multiply_tile(Accumulators<TILE_N>& accum, int first_slab, u32 width, int steps,
                                             const Schedule& work, SharedLayout shared, RingPosition& ring,
                                             Meanwhile meanwhile, int pause_at = -1) {
  u32 in_use = 0;
#if X_FROM_REGISTERS
  HalfPanel halves[2];
#endif
  pin_registers(accum);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    if (LEAD && step == pause_at) barrier_sync(kTurn, 256);
    if constexpr (!EARLY_RELEASE) {
      mbarrier_wait(shared.full(ring.stage), ring.parity);
    } else if (!in_whole_warpgroup(mbarrier_passed(shared.full(ring.stage), ring.parity))) {
      // This stage is late. The one before is released meanwhile, so that one more load is under way.
      wgmma_wait<0>();
      release_stage(in_use, work.cluster), in_use = 0;
      mbarrier_wait(shared.full(ring.stage), ring.parity);
    }
#if PROMOTED_N
    multiply_and_promote(accum, shared, ring.stage, first_slab, work.cluster, meanwhile);
#elif X_FROM_REGISTERS
#pragma unroll
    for (int i = 0; i < 2 * kPanels; ++i) {
      halves[i % 2].multiply(accum, shared.stage(ring.stage) + i / 2 * kPanelBytes, i % 2, first_slab);
      wgmma_wait<1>();
      if (i == 0) release_stage(in_use, work.cluster);
    }
    in_use = shared.empty(ring.stage);
    meanwhile();
#else
    const auto release = [&] { release_stage(in_use, work.cluster); };
    multiply_stage(accum, shared.stage(ring.stage), first_slab, width, release);
    if constexpr (!EARLY_RELEASE) wgmma_wait<1>(), release();
    in_use = shared.empty(ring.stage);
    meanwhile();
#endif
  }
  return in_use;
}

__device__ __forceinline__ void finish_tile(Accumulators<TILE_N>& accum, u32 in_use, ClusterPlace cluster) {
  wgmma_wait<0>();
  pin_registers(accum);
  release_stage(in_use, cluster);
}

// For a consumer whose rows all lie past the end of the group. It leaves the tensor cores to the others.
__device__ __forceinline__ void skip_tile(const Schedule& work, SharedLayout shared, RingPosition& ring) {
#pragma unroll 1
  for (int step = 0; step < work.steps.count; ++step, ring.advance()) {
    mbarrier_wait(shared.full(ring.stage), ring.parity);
    __syncwarp();
    release_stage(shared.empty(ring.stage), work.cluster);
  }
}
