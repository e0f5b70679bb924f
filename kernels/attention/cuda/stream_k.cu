// Decoding for ragged batches, balanced on the device in the manner of stream-K. For sm_80 and later.
// The batch is one line of steps: for each sequence, a step that loads its queries and a step for every KEYS keys.
// The line is cut into equal shares, one for each team of warps. A team has a warp for each output tile of a
// sequence, so its warps read all the KV heads of the same tokens together, which is how `bshd` and pages store them.
// A warp streams its share through a ring of its own, which runs on from one sequence into the next, and never waits
// for another warp. Where a cut falls inside a sequence, the teams leave partial results for a second launch.
#include "output.cuh"
#include "partials.cuh"
#include "warp_tiles.cuh"

constexpr int STAGE_BYTES = KEYS * (QK_PITCH + V_PITCH);
constexpr int LEAST_SHARE = 2;  // steps
static_assert(KEYS == 16 || KEYS == 32, "a lane looks up each key, and a stage has room for the queries");

__device__ __forceinline__ int steps_of(const Problem& p, const Sequence& sequence) {
  const KeyRange seen = p.keys_seen(sequence, 0, sequence.q_len - 1);
  return 1 + (sequence.q_len ? ceil_div(seen.end - seen.begin, KEYS) : 0);
}

// The steps of this lane's sequence, among the 32 from `first_batch`.
__device__ __forceinline__ int lane_steps(const Problem& p, int first_batch) {
  const int batch = first_batch + threadIdx.x % 32;
  return batch < p.batch_size ? steps_of(p, p.sequence(batch)) : 0;
}

// A team's steps, from `begin` to before `end`.
struct Share {
  int size, begin, end;

  static __device__ Share of(const Problem& p, int team, int teams) {
    int own = 0;
    for (int batch = 0; batch < p.batch_size; batch += 32) own += lane_steps(p, batch);
    const int steps = __reduce_add_sync(ALL_LANES, own), size = max(LEAST_SHARE, ceil_div(steps, teams));
    return {size, team * size, min(steps, (team + 1) * size)};
  }
};

// A place in a share. In every sequence that it enters, even half way, it first stands at the queries.
struct Cursor {
  Sequence sequence;
  int first_step, steps;  // of the whole sequence
  int key, key_end;
  bool at_queries, done;

  __device__ void enter(const Problem& p, const Share& share, int batch, int step) {
    sequence = p.sequence(batch), first_step = step, steps = steps_of(p, sequence), at_queries = true;
    const int first_key = p.keys_seen(sequence, 0).begin;
    key = first_key + max(0, share.begin - first_step - 1) * KEYS;
    key_end = first_key + (min(steps, share.end - first_step) - 1) * KEYS;
  }

  static __device__ Cursor at_start(const Problem& p, const Share& share) {
    for (int batch = 0, before = 0;; batch += 32) {
      const int steps = lane_steps(p, batch), after = before + warp_prefix_sum(steps);
      if (const u32 reaching = __ballot_sync(ALL_LANES, after > share.begin)) {
        const int lane = __ffs(reaching) - 1;
        Cursor cursor{};
        cursor.enter(p, share, batch + lane, __shfl_sync(ALL_LANES, after - steps, lane));
        return cursor;
      }
      before = __shfl_sync(ALL_LANES, after, 31);
    }
  }

  // Takes a step, and says whether that was the last one in this sequence.
  __device__ bool step() {
    if (!at_queries) key += KEYS;
    at_queries = false;
    return key >= key_end;
  }

  __device__ void next_sequence(const Problem& p, const Share& share) {
    done = first_step + steps >= share.end;
    if (!done) enter(p, share, sequence.batch + 1, first_step + steps);
  }
};

// Where the partial results lie. Team t's for sequence b take slot t + b, so a sequence's slots are neighbours.
struct PartialSlots {
  float* partials;
  int slots, rows;

  __device__ PartialSlots(const Problem& p, float* partials, int teams)
      : partials(partials), slots(teams + p.batch_size), rows(min(ROWS, p.q_len * p.group)) {}
  __device__ int stride() const { return rows * PARTIAL_FLOATS; }
  __device__ float* at(int tile, int team, int batch) const {
    return partials + (i64(tile) * slots + team + batch) * stride();
  }
};

// A warp's 16 queries as the left operands of mma.sync.
struct RegisterQueries {
  u32 fragments[QK_WIDTH / 16][4];

  __device__ void load(u32 tile) {
#pragma unroll
    for (int i = 0; i < QK_WIDTH / 16; ++i) SharedQueries(tile).get(fragments[i], 0, 16 * i);
  }

  __device__ void get(u32 (&to)[4], int, int column) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) to[i] = fragments[column / 16][i];
  }
};

// `teams_of` receives each sequence's first team and its number of teams.
extern "C" __global__ void __launch_bounds__(32 * WARPS, 1)
    attention_stream_k(PROBLEM_PARAMETERS, int tiles, int teams, float* partials, int2* teams_of) {
  const Problem p{PROBLEM_ARGUMENTS};
  extern __shared__ uint4 shared[];
  launch_dependents();
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const int team = (blockIdx.x * WARPS + warp) / tiles, tile = (blockIdx.x * WARPS + warp) % tiles;
  const u32 ring = shared_address(shared) + warp * STAGES * STAGE_BYTES;
  const OutputTile place = OutputTile::at(p, tile);
  const int kv_head = place.kv_head, first_row = place.first_row, first_column = place.first_column;
  const Share share = Share::of(p, team, teams);
  if (share.begin >= share.end) return;

  Cursor loading = Cursor::at_start(p, share), computing = loading;
  int page = 0;  // of this lane's key in the next step, fetched a step ahead
  const auto load = [&](u32 stage) {
    if (loading.at_queries) {
      load_queries<ROWS, 32>(stage, p, {loading.sequence, kv_head, group}, first_row);
    } else {
      const u32 own_row = p.kv_row(loading.sequence, kv_head, loading.key + lane % KEYS, page);
      const auto row = [&](int key) { return u64(__shfl_sync(ALL_LANES, own_row, key)); };
      const auto k_row = [&](int key) { return k + row(key) * u32(head_dim); };
      const auto v_row = [&](int key) { return v + first_column + row(key) * u32(v_dim); };
      const int keys = loading.sequence.kv_len - loading.key;
      load_tile<KEYS, QK_WIDTH, 32>(stage, k_row, keys, head_dim);
      load_tile<KEYS, V_WIDTH, 32>(stage + KEYS * QK_PITCH, v_row, keys, v_dim - first_column);
    }
    if (loading.step()) {
      loading.next_sequence(p, share);
    } else {
      page = p.page_of(loading.sequence, loading.key + lane % KEYS);
    }
  };

  RegisterQueries queries;
  Softmax softmax;
  RowScoring scoring;
  float accum[1][V_WIDTH / 2];
  const auto compute = [&](u32 stage) {
    if (computing.at_queries) {
      queries.load(stage);
      softmax.reset(p);
      scoring.reset(p, {computing.sequence, kv_head, group}, first_row);
#pragma unroll
      for (int i = 0; i < V_WIDTH / 2; ++i) accum[0][i] = 0;
    } else {
      float s[1][KEYS / 2];
      u32 weights[1][KEYS / 16][4];
      multiply_keys(s, queries, stage);
      scoring.apply(p, s[0], computing.key);
      softmax.exponentiate(s[0]);
      softmax.rescale(accum[0]);
      pack_weights(weights[0], s[0]);
      multiply_values(accum, weights, stage + KEYS * QK_PITCH);
    }
  };

  const auto finish_sequence = [&] {
    const GroupedRows rows{computing.sequence, kv_head, group};
    const int batch = rows.sequence.batch, first_team = computing.first_step / share.size;
    const int own_teams = (computing.first_step + computing.steps - 1) / share.size - first_team + 1;
    if (team == first_team && tile == 0 && lane == 0) teams_of[batch] = {first_team, own_teams};
    if (own_teams > 1) {
      write_partials(PartialSlots(p, partials, teams).at(tile, team, batch), accum[0], softmax,
                     rows.count() - first_row);
      return;
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Query query = rows[first_row + lane / 4 + 8 * row];
      store_row(p, rows.sequence, query, accum[0], row, softmax.finish(p, rows.sequence, query, row), first_column);
    }
  };

  // The first lap of the ring only loads.
#pragma unroll 1
  for (int turn = -STAGES, stage = 0; !computing.done; ++turn, stage = stage + 1 == STAGES ? 0 : stage + 1) {
    if (turn >= 0) {
      cp_async_wait<STAGES - 1>();
      __syncwarp();
      compute(ring + stage * STAGE_BYTES);
      __syncwarp();
    }
    if (!loading.done) load(ring + stage * STAGE_BYTES);
    cp_async_commit();
    if (turn >= 0 && computing.step()) {
      finish_sequence();
      computing.next_sequence(p, share);
    }
  }
}

// A block for each row. That of a sequence which one team had to itself has nothing to do.
extern "C" __global__ void __launch_bounds__(32 * MOST_MERGING_WARPS, 4)
    merge_teams(PROBLEM_PARAMETERS, int tiles, int teams, float* partials, const int2* teams_of) {
  const Problem p{PROBLEM_ARGUMENTS};
  const PartialSlots slots(p, partials, teams);
  const int row = blockIdx.x % slots.rows, tile = blockIdx.x / slots.rows % tiles;
  const auto [kv_head, first_row, first_column] = OutputTile::at(p, tile);
  const GroupedRows rows{p.sequence(blockIdx.x / slots.rows / tiles), kv_head, group};
  const Query query = rows[first_row + row];
  wait_for_previous_launch();
  const auto [first_team, own_teams] = teams_of[rows.sequence.batch];
  if (own_teams == 1 || query.position >= rows.sequence.q_len) return;
  const float* own = slots.at(tile, first_team, rows.sequence.batch) + row * PARTIAL_FLOATS;
  merge_row(p, rows.sequence, query, first_column, own, own_teams, slots.stride(), blockDim.x / 32);
}
