// The shared memory of the Hopper kernel, and the producer that fills it.
// Every tile is a row of panels, each 64 columns wide and swizzled by 128 bytes. TMA fills what is out of bounds
// with zeros. A work is ROWS queries: POSITIONS neighbours in each of PACK heads that share a KV head.
#pragma once
#include "problem.cuh"
#include "tma.cuh"

constexpr int ROWS = 64 * CONSUMERS, POSITIONS = ROWS / PACK;
static_assert(POSITIONS % 8 == 0 && KEYS % 16 == 0, "panels are whole swizzle atoms");

constexpr int QK_PANELS = ceil_div(QK_WIDTH, 64), V_PANELS = ceil_div(V_WIDTH, 64);
constexpr int MASK_PANELS = MASK ? ceil_div(KEYS, 64) : 0;
constexpr int Q_PANEL = ROWS * 128, KV_PANEL = KEYS * 128, MASK_PANEL = POSITIONS * 128;
constexpr int Q_BYTES = QK_PANELS * Q_PANEL, V_BYTES = V_PANELS * KV_PANEL;
constexpr int MASK_OFFSET = QK_PANELS * KV_PANEL, K_BYTES = MASK_OFFSET + MASK_PANELS * MASK_PANEL;

// One thread's place in a ring of tiles, each with a barrier for being full and one for being empty.
template <int Stages, int Bytes, int Tiles, int Barriers>
struct Ring {
  static constexpr int TILES_END = Tiles + Stages * Bytes, BARRIERS_END = Barriers + 16 * Stages;
  u32 base, turn = 0;  // counts through two laps, for a barrier's two phases

  __device__ u32 stage() const { return turn < Stages ? turn : turn - Stages; }
  __device__ u32 phase() const { return turn >= Stages; }
  __device__ u32 tile() const { return base + Tiles + stage() * Bytes; }
  __device__ u32 full() const { return base + Barriers + 16 * stage(); }
  __device__ u32 empty() const { return full() + 8; }
  __device__ void wait_full() const { mbarrier_wait(full(), phase()); }
  __device__ void wait_empty() const { mbarrier_wait(empty(), phase() ^ 1); }

  __device__ void init(int readers) const {
    for (int i = 0; i < Stages; ++i) mbarrier_init(full() + 16 * i, 1), mbarrier_init(empty() + 16 * i, readers);
  }

  __device__ void advance() { turn = turn + 1 == 2 * Stages ? 0 : turn + 1; }

  // A warp has finished with the tile. A predicate keeps the warp converged, where a branch might not.
  __device__ void release() {
    asm volatile("{\n.reg .pred p;\nsetp.eq.u32 p, %1, 0;\n@p mbarrier.arrive.shared::cta.b64 _, [%0];\n}"
                 :
                 : "r"(empty()), "r"(threadIdx.x % 32)
                 : "memory");
    advance();
  }
};

// The mask's tile travels with K's. A work's description travels with its Q.
using QRing = Ring<Q_STAGES, Q_BYTES, 0, Q_STAGES * Q_BYTES + STAGES*(K_BYTES + V_BYTES)>;
using KRing = Ring<STAGES, K_BYTES, QRing::TILES_END, QRing::BARRIERS_END>;
using VRing = Ring<STAGES, V_BYTES, KRing::TILES_END, KRing::BARRIERS_END>;
__device__ __forceinline__ u32 work_slot(const QRing& ring) {
  return ring.base + VRing::BARRIERS_END + 16 * ring.stage();
}

struct Work {
  int batch, head, position;
  int key_tiles;  // none once the block has no more work

  __device__ Query operator[](int row) const { return {batch, head + row / POSITIONS, position + row % POSITIONS}; }
};

// A stream is all the works of PACK heads. A section is as many streams as have their keys in L2 together;
// its works go from the last positions to the first, which under a causal mask is from the longest to the shortest.
struct Schedule {
  int streams, section, spans, skip_masked;  // a span is POSITIONS positions
  u32* counter;

  __device__ int works() const { return streams * spans; }

  __device__ Work work(const Problem& p, int index) const {
    const u32 from_end = works() - 1 - index, first_stream = from_end / (section * spans) * section;
    const u32 within = from_end - first_stream * spans, size = min(section, streams - first_stream);
    const u32 head = (first_stream + within % size) * PACK, position = within / size * POSITIONS;
    const int keys = skip_masked ? p.keys_seen(position + POSITIONS - 1) : p.kv_len;
    return {int(head / p.q_heads), int(head % p.q_heads), int(position), max(1, ceil_div(keys, KEYS))};
  }

  // The next work that is free. There is one draw for each work, so the counter ends at zero.
  __device__ int draw() const { return gridDim.x + atomicInc(counter, works() - 1); }
};

struct Maps {
  const TensorMap &q, &k, &v, &mask;
};

template <int Panels>
__device__ __forceinline__ void load_keys(u32 tile, const TensorMap& map, u32 barrier, int key, int head, int batch) {
#pragma unroll
  for (int i = 0; i < Panels; ++i) tma_load(tile + i * KV_PANEL, map, barrier, 64 * i, key, head, batch);
}

__device__ __forceinline__ void prefetch_queries(const TensorMap& map, const Work& work) {
#pragma unroll
  for (int i = 0; i < QK_PANELS; ++i) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(64 * i),
                 "r"(work.position), "r"(work.head), "r"(work.batch));
  }
}

__device__ __forceinline__ void post(QRing& ring, const TensorMap& map, const Work& work) {
  ring.wait_empty();
  store_shared(work_slot(ring), make_uint4(work.batch, work.head, work.position, work.key_tiles));
  mbarrier_expect(ring.full(), work.key_tiles ? Q_BYTES : 0);
#pragma unroll
  for (int i = 0; i < QK_PANELS && work.key_tiles; ++i) {
    tma_load<Evict::first>(ring.tile() + i * Q_PANEL, map, ring.full(), 64 * i, work.position, work.head, work.batch);
  }
  ring.advance();
}

// Run by one thread. V stays one tile behind K, even from one work to the next, as the consumers' products do.
__device__ __forceinline__ void produce(const Problem& p, const Maps& maps, const Schedule& schedule, u32 base) {
  QRing queries{base};
  KRing keys{base};
  VRing values{base};
  int owed_key = -1, owed_head, owed_batch;
  const auto load_owed_values = [&] {
    values.wait_empty();
    mbarrier_expect(values.full(), V_BYTES);
    load_keys<V_PANELS>(values.tile(), maps.v, values.full(), owed_key, owed_head, owed_batch);
    values.advance();
  };
  for (int index = blockIdx.x; index < schedule.works(); index = schedule.draw()) {
    const Work work = schedule.work(p, index);
    const int kv_head = u32(work.head) / p.group;
    prefetch_queries(maps.q, work);
#pragma unroll 1
    for (int key = 0; key < work.key_tiles * KEYS; key += KEYS) {
      keys.wait_empty();
      mbarrier_expect(keys.full(), K_BYTES);
      load_keys<QK_PANELS>(keys.tile(), maps.k, keys.full(), key, kv_head, work.batch);
#pragma unroll
      for (int i = 0; i < MASK_PANELS; ++i) {
        tma_load(keys.tile() + MASK_OFFSET + i * MASK_PANEL, maps.mask, keys.full(), key + 64 * i, work.position);
      }
      keys.advance();
      if (owed_key >= 0) load_owed_values();
      if (key == 0) post(queries, maps.q, work);
      owed_key = key, owed_head = kv_head, owed_batch = work.batch;
    }
  }
  load_owed_values();
  post(queries, maps.q, Work{});
}
