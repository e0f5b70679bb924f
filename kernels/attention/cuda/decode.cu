// Attention for a few queries over many keys, for sm_80 and later.
// A unit is 16 packed rows of one KV head and V_WIDTH columns of their output. Its keys are split over `splits`
// blocks, whose warps take turns at KEYS keys. Each warp streams K and V through a ring of its own, so the main loop
// has no barrier. The warps' partial results merge in shared memory. The blocks' are merged by the last of them to
// finish or, where they are many, by a second launch with a block for each row.
#include "mbarrier.cuh"
#include "warp_tiles.cuh"

constexpr int THREADS = 32 * WARPS, ROWS = 16;
constexpr int STAGE_BYTES = KEYS * (QK_PITCH + V_PITCH), RING_BYTES = STAGES * STAGE_BYTES;
// A row's partial result: its weighted sums, then its top and its total.
constexpr int RECORD = V_WIDTH + 8;
static_assert(ROWS * RECORD * 4 <= RING_BYTES, "a warp leaves its records in its ring");

struct Unit {
  PackedRows rows;
  int first_row, first_column;

  static __device__ Unit at(const Problem& p, int index) {
    const int slices = ceil_div(p.v_dim, V_WIDTH), row_tiles = ceil_div(p.q_len * p.group, ROWS);
    return {{p, index / slices / row_tiles}, index / slices % row_tiles * ROWS, index % slices * V_WIDTH};
  }
};

// Four columns of a row, over some of its keys.
struct Partial {
  float4 sum;
  float top, total;

  static __device__ Partial read(const float* record, int column) {
    const float2 state = *reinterpret_cast<const float2*>(record + V_WIDTH);
    return {*reinterpret_cast<const float4*>(record + column), state.x, state.y};
  }

  __device__ void write(float* record, int column) const {
    *reinterpret_cast<float4*>(record + column) = sum;
    if (column == 0) *reinterpret_cast<float2*>(record + V_WIDTH) = {top, total};
  }

  __device__ void add(const Partial& other, float factor) {
    sum = {fmaf(other.sum.x, factor, sum.x), fmaf(other.sum.y, factor, sum.y), fmaf(other.sum.z, factor, sum.z),
           fmaf(other.sum.w, factor, sum.w)};
    total = fmaf(other.total, factor, total);
  }
};

// Reads Batch records at once, since their latency is most of the cost. One without keys has a total of zero.
template <int Batch>
__device__ __forceinline__ Partial merge(const float* records, int count, int stride, int column, float to_log2) {
  Partial all{{}, MINUS_INFINITY, 0};
#pragma unroll 1
  for (int first = 0; first < count; first += Batch) {
    Partial parts[Batch], next{{}, all.top, 0};
#pragma unroll
    for (int i = 0; i < Batch; ++i) parts[i] = Partial::read(records + min(first + i, count - 1) * stride, column);
#pragma unroll
    for (int i = 0; i < Batch; ++i) next.top = fmaxf(next.top, parts[i].top);
    next.add(all, exp2_unit((all.top - next.top) * to_log2));
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      next.add(parts[i], first + i < count ? exp2_unit((parts[i].top - next.top) * to_log2) : 0.0f);
    }
    all = next;
  }
  return all;
}

__device__ __forceinline__ void store(const Problem& p, Query query, int column, const Partial& all) {
  const float factor = p.normaliser(all.top * score_unit(p), all.total, query.head);
  const float sum[4] = {all.sum.x, all.sum.y, all.sum.z, all.sum.w};
  T* to = p.out + p.q_row(query.batch, query.head, query.position) * p.v_dim + column;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (column + i < p.v_dim) to[i] = from_float<T>(sum[i] * factor);
  }
}

// Whether every other block of the unit has written its records. The last arrival leaves the counter at zero.
__device__ __forceinline__ bool arrives_last(u32* counter, u32 blocks) {
  u32 before = blocks;
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(blocks - 1) : "memory");
  }
  return __syncthreads_or(before == blocks - 1);
}

// Without `arrivals`, the records of several splits are left for merge_splits.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_decode(PROBLEM_PARAMETERS, int splits, float* partials, u32* arrivals) {
  const Problem p{PROBLEM_ARGUMENTS};
  extern __shared__ uint4 shared[];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 ring = shared_address(shared) + warp * RING_BYTES, q_tile = shared_address(shared) + WARPS * RING_BYTES;

  const int split = blockIdx.x % splits, unit = blockIdx.x / splits;
  const auto [rows, first_row, first_column] = Unit::at(p, unit);
  const KeyRows<QK_WIDTH> keys(p, rows, k, head_dim);
  const KeyRows<V_WIDTH> values(p, rows, v, v_dim, first_column);
  const int steps = ceil_div(p.keys_seen(rows[first_row + ROWS - 1].position), KEYS);
  const int share = steps / splits, extra = steps % splits, first_step = split * share + min(split, extra);
  const int begin = (first_step + warp) * KEYS, end = (first_step + share + (split < extra)) * KEYS;

  const auto load = [&](int key, int stage) {
    if (key < end) {
      keys.load<KEYS, 32>(ring + stage * STAGE_BYTES, key);
      values.load<KEYS, 32>(ring + stage * STAGE_BYTES + KEYS * QK_PITCH, key);
    }
    cp_async_commit();
  };
  load_queries<ROWS, THREADS>(q_tile, p, rows, first_row);
  cp_async_commit();
#pragma unroll 1
  for (int stage = 0; stage < STAGES; ++stage) load(begin + stage * WARPS * KEYS, stage);

  Softmax softmax;
  RowScoring scoring;
  softmax.reset(p);
  scoring.reset(p, rows, first_row);
  float sum[1][V_WIDTH / 2] = {};
  cp_async_wait<STAGES>();
  __syncthreads();

#pragma unroll 1
  for (int key = begin, stage = 0; key < end; key += WARPS * KEYS, stage = stage + 1 == STAGES ? 0 : stage + 1) {
    cp_async_wait<STAGES - 1>();
    __syncwarp();
    float s[1][KEYS / 2];
    u32 weights[1][KEYS / 16][4];
    multiply_keys(s, q_tile, ring + stage * STAGE_BYTES);
    scoring.apply(p, s[0], key);
    softmax.weigh(s[0]);
    softmax.rescale(sum[0]);
    pack_weights(weights[0], s[0]);
    multiply_values(sum, weights, ring + stage * STAGE_BYTES + KEYS * QK_PITCH);
    __syncwarp();
    load(key + STAGES * WARPS * KEYS, stage);
  }

  float* const by_warp = reinterpret_cast<float*>(shared);
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    float* record = by_warp + warp * (RING_BYTES / 4) + (lane / 4 + 8 * row) * RECORD + lane % 4 * 2;
#pragma unroll
    for (int i = 2 * row; i < V_WIDTH / 2; i += 4) {
      *reinterpret_cast<float2*>(record + column_of(i)) = {sum[0][i], sum[0][i + 1]};
    }
    *reinterpret_cast<float2*>(record + V_WIDTH) = {softmax.top[row], softmax.row_total(row)};
  }
  __syncthreads();
#if __CUDA_ARCH__ >= 900
  launch_dependents();
#endif

  const int pieces = min(ROWS, q_len * group - first_row) * (V_WIDTH / 4);
  float* const by_block = partials + i64(unit) * splits * ROWS * RECORD;
  for (int piece = threadIdx.x; piece < pieces; piece += THREADS) {
    const int row = piece / (V_WIDTH / 4), column = piece % (V_WIDTH / 4) * 4;
    const Partial block = merge<WARPS>(by_warp + row * RECORD, WARPS, RING_BYTES / 4, column, softmax.to_log2);
    if (splits == 1) {
      store(p, rows[first_row + row], first_column + column, block);
    } else {
      block.write(by_block + (split * ROWS + row) * RECORD, column);
    }
  }
  if (!arrivals || !arrives_last(arrivals + unit, splits)) return;
  for (int piece = threadIdx.x; piece < pieces; piece += THREADS) {
    const int row = piece / (V_WIDTH / 4), column = piece % (V_WIDTH / 4) * 4;
    const Partial all = merge<16>(by_block + row * RECORD, splits, ROWS * RECORD, column, softmax.to_log2);
    store(p, rows[first_row + row], first_column + column, all);
  }
}

// Each warp merges a share of one row's splits, and then the block merges those.
constexpr int MERGING_WARPS = 8;

extern "C" __global__ void __launch_bounds__(32 * MERGING_WARPS)
    merge_splits(PROBLEM_PARAMETERS, int splits, const float* partials) {
  const Problem p{PROBLEM_ARGUMENTS};
  __shared__ __align__(16) float by_warp[MERGING_WARPS * RECORD];
  const int unit = blockIdx.x / ROWS, row = blockIdx.x % ROWS, warp = threadIdx.x / 32;
  const auto [rows, first_row, first_column] = Unit::at(p, unit);
  const Query query = rows[first_row + row];
  const int share = ceil_div(splits, MERGING_WARPS), count = min(share, splits - warp * share);
  const float* records = partials + ((i64(unit) * splits + warp * share) * ROWS + row) * RECORD;
  const float to_log2 = score_unit(p) * LOG2_E;
#if __CUDA_ARCH__ >= 900
  wait_for_previous_launch();
#endif
  if (query.position >= q_len) return;
  for (int column = threadIdx.x % 32 * 4; column < V_WIDTH && count > 0; column += 128) {
    merge<8>(records, count, ROWS * RECORD, column, to_log2).write(by_warp + warp * RECORD, column);
  }
  __syncthreads();
  if (const int column = 4 * threadIdx.x; column < V_WIDTH) {
    const Partial all = merge<MERGING_WARPS>(by_warp, ceil_div(splits, share), RECORD, column, to_log2);
    store(p, query, first_column + column, all);
  }
}
