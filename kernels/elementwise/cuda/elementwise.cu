// One formula over strided views. The rows along the innermost axis are cut into pieces of VECTOR elements, and a tile
// is GROUP × ITEMS pieces, with neighbouring threads on neighbouring pieces. A thread loads all of its pieces before
// it computes any. Threads share nothing, so a warp may have any width, and the source also compiles as HIP.
#include "formula.h"  // generated for each expression
#include "steps.cuh"

enum Walk { FORWARDS, BACKWARDS, REPEATED, STRIDED };  // along a row

#if LONG_COUNTS
using Count = unsigned long long;
#else
using Count = unsigned;
#endif

struct alignas(VECTOR * sizeof(Element)) Piece {
  Element at[VECTOR];
};

// Where a piece lies, and how many of its elements exist.
struct Place {
  Count column, index[OUTER + 1];
  int count;

  __device__ void find(long long piece, long long pieces, Count length, const long long* sides) {
    Count rest = piece;
    if constexpr (OUTER) {
      const Count in_row = (length + VECTOR - 1) / VECTOR;
      column = rest % in_row * VECTOR;
      rest /= in_row;
#pragma unroll
      for (int axis = OUTER - 1; axis > 0; rest /= Count(sides[axis--])) index[axis] = rest % Count(sides[axis]);
      index[0] = rest;
    } else {
      column = rest * VECTOR;
    }
    count = piece >= pieces ? 0 : length - column < VECTOR ? length - column : VECTOR;
  }
};

// A whole, aligned piece moves as one vector, whichever way its row runs. Any other moves an element at a time.
template <Walk walk>
struct Operand {
  Element* origin;
  long long any_step, strides[OUTER + 1];

  __device__ long long step() const { return walk == FORWARDS ? 1 : walk == BACKWARDS ? -1 : any_step; }

  __device__ Element* first_of(const Place& place) const {
    long long offset = walk == REPEATED ? 0 : (long long)place.column * step();
#pragma unroll
    for (int axis = 0; axis < OUTER; ++axis) offset += (long long)place.index[axis] * strides[axis];
    return origin + offset;
  }

  // A piece is held in the order of memory, so that reversing it costs nothing.
  __device__ static constexpr int slot(int lane) { return walk == BACKWARDS ? VECTOR - 1 - lane : lane; }

  __device__ static bool is_vector(const Element* first, int count) {
    const bool aligned = VECTOR == 1 || (unsigned long long)(first - slot(0)) % sizeof(Piece) == 0;
    return (walk == FORWARDS || walk == BACKWARDS) && count == VECTOR && aligned;
  }

  __device__ Word load(const Place& place) const {
    const Element* first = first_of(place);
    if (is_vector(first, place.count)) return *(const Word*)(first - slot(0));
    Piece piece = {};
#pragma unroll
    for (int lane = 0; lane < (walk == REPEATED ? 1 : VECTOR); ++lane) {
      if (lane < place.count) piece.at[slot(lane)] = first[lane * step()];
    }
    return bits_as<Word>(piece);
  }

  __device__ static Value value_in(Word word, int lane) {
    return widen(bits_as<Piece>(word).at[walk == REPEATED ? 0 : slot(lane)]);
  }

  __device__ void store(const Place& place, const Piece& piece) const {
    Element* first = first_of(place);
    if (is_vector(first, place.count)) {
      *(Word*)first = bits_as<Word>(piece);  // an output never runs backwards
    } else {
#pragma unroll
      for (int lane = 0; lane < VECTOR; ++lane) {
        if (lane < place.count) first[lane * step()] = piece.at[lane];
      }
    }
  }
};

#define AXIS_PARAMETER(name, axis) , long long name##_##axis
#define AXIS_VALUE(name, axis) name##_##axis,
#define PARAMETERS(n) , Element *data##n, long long start##n, long long step##n OUTER_AXES(AXIS_PARAMETER, stride##n)
#define GATHER(n) const Operand<WALK##n> operand##n{data##n + start##n, step##n, {OUTER_AXES(AXIS_VALUE, stride##n)}};
#define DECLARE(n) Word words##n[ITEMS];
#define LOAD(n) words##n[item] = operand##n.load(places[item]);
#define LANE_OF(n) operand##n.value_in(words##n[item], lane)
#define STORE(n) operand##n.store(places[item], result);

extern "C" __global__ void __launch_bounds__(GROUP)
    elementwise(long long pieces, long long group_step, long long round_step, long long rounds,
                long long length OUTER_AXES(AXIS_PARAMETER, side) OPERANDS(PARAMETERS)) {
  const long long sides[OUTER + 1] = {OUTER_AXES(AXIS_VALUE, side)};
  OPERANDS(GATHER)
  long long first = blockIdx.x * group_step + threadIdx.x;
#pragma unroll 1
  for (Count left = rounds; left > 0; --left, first += round_step) {
    Place places[ITEMS];
    INPUTS(DECLARE)
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      places[item].find(first + item * GROUP, pieces, length, sides);
      INPUTS(LOAD)
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      Piece result;
#pragma unroll
      for (int lane = 0; lane < VECTOR; ++lane) result.at[lane] = narrow(FORMULA(LANE_OF));
      OUTPUT(STORE)
    }
  }
}
