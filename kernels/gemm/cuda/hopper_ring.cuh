// The Hopper kernel's shared memory: barriers and tables, the epilogue's buffers, and the ring of stages that TMA
// fills. A stage is TILE_K of k in panels. A panel is 128 bytes of k, enough for four wgmma: first of X, then of Y.
#pragma once
#include "output.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

constexpr int kTeam = PINGPONG ? 1 : CONSUMERS;  // warpgroups that share a tile
constexpr int kSlabs = TILE_M / 64 / kTeam;      // 64-row slabs of each
constexpr int kConsumerThreads = 128 * CONSUMERS;
constexpr int kPlane = CLUSTER_M * CLUSTER_N;  // blocks that share loads; a cluster is SPLIT such planes
constexpr int kPanelK = 128 / sizeof(ELEMENT);
constexpr int kPanels = TILE_K / kPanelK;
constexpr int kPanelBytes = (TILE_M + TILE_N) * 128;
constexpr int kStageBytes = kPanels * kPanelBytes;

static_assert(kSlabs * kTeam * 64 == TILE_M, "every consumer takes whole slabs");
static_assert(!PINGPONG || (CONSUMERS == 2 && PERSISTENT), "two consumers take turns");
static_assert(!LEAD || (kTeam == 2 && LEAD < STAGES), "the ring holds the steps by which a consumer leads");

// Of the last three, each consumer has one.
enum NamedBarrier { kProductsEnded = 1, kTurn = 2, kStaging = 4, kVote = 7 };

struct SharedLayout {
  u32 base;

  __device__ u32 full(int stage) const { return base + 8 * stage; }
  __device__ u32 empty(int stage) const { return base + 8 * (STAGES + stage); }
  __device__ u32 rings_idle() const { return base + 16 * STAGES; }
  __device__ u32 sums_delivered() const { return rings_idle() + 8; }
  __device__ u32 tables() const { return rings_idle() + 16; }  // of the groups, then the stages' block scales
  __device__ u32 epilogue() const { return base + HEADER_BYTES; }
  __device__ u32 stage(int stage) const { return epilogue() + EPILOGUE_BYTES + stage * kStageBytes; }
};

struct RingPosition {
  int stage = 0;
  u32 parity = 0;

  __device__ __forceinline__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }

  __device__ __forceinline__ void skip(u32 steps) {
    const u32 laps = (stage + steps) / STAGES;
    stage += steps - laps * STAGES;
    parity ^= laps & 1;
  }
};

struct ClusterPlace {
  u32 rank = kPlane * SPLIT > 1 ? cluster_rank() : 0;

  __device__ u32 row() const { return rank % CLUSTER_M; }
  __device__ u32 column() const { return rank / CLUSTER_M % CLUSTER_N; }
  __device__ u32 part() const { return rank / kPlane; }
  __device__ u32 first_of_plane() const { return part() * kPlane; }
  __device__ u32 same_tile_in(u32 part) const { return part * kPlane + rank % kPlane; }

  __device__ u16 row_ranks() const {
    constexpr u32 every_column = ((1 << kPlane) - 1) / ((1 << CLUSTER_M) - 1);
    return every_column << (first_of_plane() + row());
  }
  __device__ u16 column_ranks() const { return ((1 << CLUSTER_M) - 1) << (rank - row()); }
};

// One operand's part of a panel: Rows by kPanelK. Sharers blocks need the same; each loads a share for all of them.
// An operand with fewer rows than that may have a shorter box; what the other lines hold reaches no element of C.
// Stored along k, it is Rows lines of 128 bytes. Transposed, it is strips of kPanelK lines, each as wide as Rows
// allows. Interleaved, it is B for SwiGLU: 8 rows of the gate half and 8 of the up half take turns, so that one thread
// holds the accumulators of both. Its rows are numbered in that order, and its map is [matrix, 16 rows, half, 8 rows,
// k].
template <int Rows, bool Transposed, bool Interleaved, int Sharers, Evict Policy>
struct Operand {
  static constexpr int kLineBytes = !Transposed || Rows % 64 == 0 ? 128 : Rows % 32 == 0 ? 64 : 32;
  static constexpr int kStrips = Transposed ? sizeof(ELEMENT) * Rows / kLineBytes : 1;
  static constexpr int kStripBytes = Rows * 128 / kStrips;
  static constexpr int kShareLines = (Transposed ? kPanelK : Rows) / Sharers;
  static constexpr int kBytesPerProduct = Transposed ? 16 * kLineBytes : 32;
  static_assert(kShareLines % 8 == 0 && (!Transposed || Rows % 16 == 0), "a share is whole swizzle patterns");
  static_assert(!Interleaved || (!Transposed && kShareLines % 16 == 0), "a share has both halves of its columns");

  static __device__ __forceinline__ void load(u32 to, const TensorMap& map, u32 barrier, u32 share, u16 ranks, u32 row,
                                              u32 k, u32 batch) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const u32 address = to + strip * kStripBytes + share * kShareLines * kLineBytes;
      const u32 inner = Transposed ? row + strip * (kLineBytes / int(sizeof(ELEMENT))) : k;
      const u32 outer = (Transposed ? k : row) + share * kShareLines;
      if constexpr (Interleaved) {
        copy(address, map, barrier, ranks, inner, 0, 0, outer / 16, batch);
      } else {
        copy(address, map, barrier, ranks, inner, outer, batch);
      }
    }
  }

  template <class... Int>
  static __device__ __forceinline__ void copy(u32 to, const TensorMap& map, u32 barrier, u16 ranks, Int... at) {
    if constexpr (Sharers > 1) {
      tma_multicast<Policy>(to, map, barrier, ranks, at...);
    } else {
      tma_load<Policy>(to, map, barrier, at...);
    }
  }

  static __device__ __forceinline__ u64 descriptor(u32 address) {
    return wgmma_descriptor<kLineBytes>(address, Transposed ? kStripBytes : 16);
  }
};

using OperandX = Operand<TILE_M, TRANS_X, kInterleaved && SWAP, CLUSTER_N, STREAM_X ? Evict::first : Evict::normal>;
constexpr int kRowsPerLoadOfY = WIDTH_UNIT ? WIDTH_UNIT : TILE_N;
using OperandY =
    Operand<kRowsPerLoadOfY, TRANS_Y, kInterleaved && !SWAP, CLUSTER_M, STREAM_Y ? Evict::first : Evict::normal>;
