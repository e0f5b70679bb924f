// A warp's ring of K and V tiles as TMA fills it, which gets more out of the memory than cp.async does.
// It needs sm_90; without TMA, only the sizes here count. A box is BOX_KEYS keys, and must lie within a page.
#pragma once
#include "tma.cuh"
#include "warp_tiles.cuh"

constexpr int BOX_KEYS = 16, K_PANELS = ceil_div(QK_WIDTH, 64), V_PANELS = ceil_div(V_WIDTH, 64), PANEL = KEYS * 128;
constexpr int K_BYTES = TMA ? K_PANELS * PANEL : KEYS * QK_PITCH, V_BYTES = TMA ? V_PANELS * PANEL : KEYS * V_PITCH;
constexpr int STAGE_BYTES = K_BYTES + V_BYTES, RING_BYTES = STAGES * STAGE_BYTES;

#if TMA
#define MAP_PARAMETERS const __grid_constant__ TensorMap k_map, const __grid_constant__ TensorMap v_map,
#define MAP_ARGUMENTS &k_map, &v_map
#else
#define MAP_PARAMETERS
#define MAP_ARGUMENTS nullptr, nullptr
#endif

struct TmaRing {
  const TensorMap *k_map, *v_map;
  u32 tiles, barriers, phases = 0;  // a bit for each stage

  __device__ void init() const {
    if (elect_one()) {
      tma_prefetch_map(*k_map), tma_prefetch_map(*v_map);
      for (int stage = 0; stage < STAGES; ++stage) mbarrier_init(barriers + 8 * stage, 1);
      mbarrier_init_fence();
    }
    __syncwarp();
  }

  // `page` is that of key + lane % KEYS.
  template <Evict Policy = Evict::normal>
  __device__ void load(const Problem& p, const Sequence& s, int kv_head, int first_column, int key, int page,
                       int stage) const {
    int outer[KEYS / BOX_KEYS];
#pragma unroll
    for (int box = 0; box < KEYS / BOX_KEYS; ++box)
      outer[box] = PAGED ? __shfl_sync(ALL_LANES, page, box * BOX_KEYS) : PACKED ? 0 : s.batch;
    if (elect_one()) {
      const u32 barrier = barriers + 8 * stage;
      mbarrier_expect(barrier, STAGE_BYTES);
#pragma unroll
      for (int panel = 0; panel < K_PANELS + V_PANELS; ++panel) {
#pragma unroll
        for (int box = 0; box < KEYS / BOX_KEYS; ++box) {
          const u32 to = tiles + stage * STAGE_BYTES + panel * PANEL + box * BOX_KEYS * 128;
          const int first = key + box * BOX_KEYS, row = PAGED ? u32(first) % p.page_size : s.kv_start + first;
          const int column = panel < K_PANELS ? 64 * panel : first_column + 64 * (panel - K_PANELS);
          tma_load<Policy>(to, panel < K_PANELS ? *k_map : *v_map, barrier, column, row, kv_head, outer[box]);
        }
      }
    }
    __syncwarp();
  }

  // Waits for a tile of which `keys` are the sequence's. Past them V may hold NaN, which a weight of zero would let in.
  __device__ void wait(int stage, int keys) {
    mbarrier_wait(barriers + 8 * stage, phases >> stage & 1);
    phases ^= 1 << stage;
    if (keys >= (RAGGED ? KEYS : 0)) return;  // TMA gives zeros past the end of a rectangular batch
    for (u32 offset = keys * 128 + threadIdx.x % 32 * 16; offset < PANEL; offset += 32 * 16) {
#pragma unroll
      for (int i = 0; i < V_PANELS; ++i) store_shared(tiles + stage * STAGE_BYTES + K_BYTES + i * PANEL + offset, {});
    }
    fence_async_proxy();
  }
};
