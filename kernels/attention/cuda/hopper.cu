// Attention for Hopper in the manner of FlashAttention-3: persistent blocks, a TMA producer and wgmma consumers.
// Each of CONSUMERS warpgroups owns 64 queries of the block's work, and walks its keys KEYS at a time. One step
// multiplies Q by a tile of K, and the weights of the tile before by V. With OVERLAP the softmax runs under the second
// product, and with PING_PONG the warpgroups take turns at the tensor cores, so that it runs under the others' too.
// The steps run on from one work to the next: a work's output is stored in the first step of its successor.
#include "hopper_pipeline.cuh"
#include "output.cuh"
#include "wgmma.cuh"

// A descriptor's address never carries into its upper half.
__device__ __forceinline__ u64 advanced(u64 descriptor, int bytes) {
  return descriptor >> 32 << 32 | (u32(descriptor) + bytes / 16);
}

// A value that all lanes share, moved to a uniform register: the others are scarce.
__device__ __forceinline__ int uniform(u32 value) { return __reduce_max_sync(ALL_LANES, value); }

struct Consumer {
  const Problem& p;
  const int index;  // of the warpgroup
  QRing queries;
  KRing keys;
  VRing values;

  Work work;
  Softmax softmax;
  float slope[2];
  int seen_by_all;
  u32 q[Q_REGISTERS ? QK_WIDTH / 16 : 1][4];
  float s[KEYS / 2];
  u32 weights[KEYS / 16][4];
  float sum[V_WIDTH / 2];

  __device__ int warp_row() const { return 64 * index + threadIdx.x / 32 % 4 * 16; }
  __device__ int own_row(int row) const { return warp_row() + threadIdx.x % 32 / 4 + 8 * row; }

  // Where a lane points ldmatrix at 16 rows and the 16 columns of this step, in a tile of Rows rows.
  template <int Rows>
  __device__ u32 fragment_offset(int step) const {
    const u32 lane = threadIdx.x % 32, row = (warp_row() + lane % 16) % Rows;
    return step / 4 * Rows * 128 + (swizzled(row * 128 + lane / 16 * 16) ^ step % 4 * 32);
  }

  __device__ void take_turn() const {
    if constexpr (PING_PONG) barrier_sync(1 + index, 256);
  }

  __device__ void pass_turn() const {
    if constexpr (PING_PONG) barrier_arrive(index + 1 == CONSUMERS ? 1 : 2 + index, 256);
  }

  __device__ __forceinline__ Work next_work() {
    queries.wait_full();
    const uint4 slot = load_shared(work_slot(queries));
    const Work next{uniform(slot.x), uniform(slot.y), uniform(slot.z), uniform(slot.w)};
    if (Q_REGISTERS && next.key_tiles) {
#pragma unroll
      for (int i = 0; i < (Q_REGISTERS ? QK_WIDTH / 16 : 0); ++i) {
        ldmatrix(q[i], queries.tile() + fragment_offset<ROWS>(i));
      }
      fence_async_proxy();
      __syncwarp();
      queries.release();
    }
    return next;
  }

  __device__ __forceinline__ void begin(const Work& next) {
    work = next;
    softmax.reset(p);
    seen_by_all = p.keys_seen(work.position);
    slope[0] = p.slope(work[own_row(0)].head), slope[1] = p.slope(work[own_row(1)].head);
  }

  __device__ __forceinline__ void multiply_keys() {
    const u64 a = wgmma_descriptor(queries.tile() + index * 64 * 128), b = wgmma_descriptor(keys.tile());
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < QK_WIDTH / 16; ++i) {
      const u64 b_step = advanced(b, i / 4 * KV_PANEL + i % 4 * 32);
      if constexpr (Q_REGISTERS) {
        wgmma_from_registers<T, KEYS>(s, q[i], b_step, i > 0);
      } else {
        wgmma<T, KEYS>(s, advanced(a, i / 4 * Q_PANEL + i % 4 * 32), b_step, i > 0);
      }
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void multiply_values() {
    const u64 b = wgmma_descriptor(values.tile(), KV_PANEL);
    values.wait_full();
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < KEYS / 16; ++i) {
      wgmma_from_registers<T, V_WIDTH, true>(sum, weights[i], advanced(b, 16 * i * 128), true);
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void finish_values() {
    wgmma_wait<0>();
    pin_registers(sum);
    values.release();
  }

  // From the finished product of Q and a tile of K to that tile's weights.
  __device__ __forceinline__ void weigh(int tile, bool first) {
    pin_registers(s);
    if constexpr (!MASK) keys.release();
    if (!Q_REGISTERS && tile + 1 == work.key_tiles) queries.release();
#pragma unroll
    for (int step = 0; step < (SCORED ? KEYS / 16 : 0); ++step) {
      u32 mask[4] = {};
      if constexpr (MASK) ldmatrix(mask, keys.tile() + MASK_OFFSET + fragment_offset<POSITIONS>(step));
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float2 bias = unpack2<T>(mask[j]);
        float* pair = s + 8 * step + 2 * j;
        pair[0] = p.score(pair[0], bias.x, slope[j % 2]);
        pair[1] = p.score(pair[1], bias.y, slope[j % 2]);
      }
    }
    if (const int key = tile * KEYS; key + KEYS > seen_by_all) {
      hide_unseen(s, p.keys_seen(work[own_row(0)].position) - key, p.keys_seen(work[own_row(1)].position) - key);
    }
    softmax.weigh(s, first);
    if constexpr (MASK) keys.release();  // only now, when every lane has used its part of the mask
    pin_registers(s);
  }

  // Runs both products and the softmax. `meanwhile` runs before the softmax, under the products.
  template <class Meanwhile>
  __device__ __forceinline__ void step(int tile, bool first, Meanwhile meanwhile) {
    pin_registers(sum), pin_registers(weights);
    keys.wait_full();
    take_turn();
    if constexpr (OVERLAP > 0) {
      multiply_keys();
      multiply_values();
    } else {
      multiply_values();
      finish_values();
      multiply_keys();
    }
    pass_turn();
    meanwhile();
    wgmma_wait<(OVERLAP > 0)>();
    weigh(tile, first);
    // Passes at once. But it ends the basic block, in which ptxas would lift the next wait above the exponentials.
    if constexpr (OVERLAP == 2) values.wait_full();
    if constexpr (OVERLAP > 0) finish_values();
    pack_weights(weights, s);
  }

  __device__ float2 normalisers() const {
    return {softmax.normaliser(p, 0, work[own_row(0)].head), softmax.normaliser(p, 1, work[own_row(1)].head)};
  }

  __device__ __forceinline__ void store(const Work& done, float2 factors) const {
    store_row(p, done[own_row(0)], sum, 0, factors.x);
    store_row(p, done[own_row(1)], sum, 1, factors.y);
  }

  __device__ __forceinline__ void clear_sum() {
#pragma unroll
    for (int i = 0; i < V_WIDTH / 2; ++i) sum[i] = 0;
  }

  __device__ __forceinline__ void run() {
    if (index == CONSUMERS - 1) pass_turn();
    clear_sum();
    begin(next_work());
    keys.wait_full();
    take_turn();
    multiply_keys();
    pass_turn();
    wgmma_wait<0>();
    weigh(0, true);
    pack_weights(weights, s);

    while (true) {
#pragma unroll 1
      for (int tile = 1; tile < work.key_tiles; ++tile) {
        step(tile, false, [] {});
        softmax.rescale(sum);
      }
      const Work done = work, next = next_work();
      if (!next.key_tiles) break;
      float2 factors;
      step(0, true, [&] { factors = normalisers(), begin(next); });
      store(done, factors);
      clear_sum();
    }
    pin_registers(sum), pin_registers(weights);
    multiply_values();
    const float2 factors = normalisers();
    finish_values();
    store(work, factors);
  }
};

extern "C" __global__ void __launch_bounds__(128 * (CONSUMERS + 1), 1)
    attention_hopper(const __grid_constant__ TensorMap q_map, const __grid_constant__ TensorMap k_map,
                     const __grid_constant__ TensorMap v_map, const __grid_constant__ TensorMap mask_map,
                     PROBLEM_PARAMETERS, int streams, int section, int spans, int skip_masked, u32* counter) {
  const Problem p{PROBLEM_ARGUMENTS};
  extern __shared__ __align__(1024) uint4 shared[];
  const u32 base = shared_address(shared);
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
  if (threadIdx.x == 0) {
    tma_prefetch_map(q_map), tma_prefetch_map(k_map), tma_prefetch_map(v_map);
    QRing{base}.init(4 * CONSUMERS);
    KRing{base}.init(4 * CONSUMERS);
    VRing{base}.init(4 * CONSUMERS);
    mbarrier_init_fence();
  }
  __syncthreads();

  if (warp < 4) {
    if constexpr (CONSUMERS > 1) release_registers<CONSUMERS == 2 ? 24 : 32>();
    if (warp == 0 && elect_one()) {
      produce(p, {q_map, k_map, v_map, mask_map}, {streams, section, spans, skip_masked, counter}, base);
    }
  } else {
    if constexpr (CONSUMERS > 1) acquire_registers<CONSUMERS == 2 ? 240 : 160>();
    Consumer{p, warp / 4 - 1, {base}, {base}, {base}}.run();
  }
}

#if MASK
// TMA needs rows that start at multiples of 16 bytes. Each thread copies 16 bytes of a mask whose rows do not.
extern "C" __global__ void pad_mask(const T* mask, uint4* padded, int q_len, int kv_len) {
  const int chunks = ceil_div(kv_len, 8);
  const i64 chunk = i64(blockIdx.x) * blockDim.x + threadIdx.x, row = chunk / chunks;
  const int column = chunk % chunks * 8;
  if (row < q_len) padded[chunk] = gather_chunk(mask + row * kv_len + column, kv_len - column);
}
#endif
