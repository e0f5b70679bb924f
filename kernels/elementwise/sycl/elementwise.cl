// One formula over strided views. The rows along the innermost axis are cut into pieces of VECTOR elements, and a tile
// is GROUP × ITEMS pieces, with neighbouring work-items on neighbouring pieces. A GPU wants large groups that take the
// tiles in turn; a CPU wants groups of one, each with a contiguous chunk.
#include "formula.h"  // generated for each expression
#include "steps.clh"

enum walk { FORWARDS, BACKWARDS, REPEATED, STRIDED };  // along a row

#if LONG_COUNTS
typedef ulong count_t;
#else
typedef uint count_t;
#endif

#if GROUP == 1
#define SHAPE reqd_work_group_size(1, 1, 1), intel_vec_len_hint(1)
#else
#define SHAPE reqd_work_group_size(GROUP, 1, 1)
#endif

// Where a piece lies, and how many of its elements exist.
typedef struct {
  count_t column, index[OUTER + 1];
  int count;
} place_t;

INLINE place_t find(count_t piece, count_t length, const long* sides) {
  place_t place = {piece * VECTOR};
#if OUTER
  const count_t in_row = (length + VECTOR - 1) / VECTOR;
  place.column = piece % in_row * VECTOR;
  piece /= in_row;
  UNROLL for (int axis = OUTER - 1; axis > 0; --axis) {
    place.index[axis] = piece % (count_t)sides[axis];
    piece /= (count_t)sides[axis];
  }
  place.index[0] = piece;
#endif
  place.count = min(length - place.column, (count_t)VECTOR);
  return place;
}

INLINE long step_of(enum walk walk, long step) {
  return walk == FORWARDS ? 1 : walk == BACKWARDS ? -1 : walk == REPEATED ? 0 : step;
}

INLINE values_t reversed(values_t values) {
  value_t lanes[VECTOR], turned[VECTOR];
  VSTORE(values, lanes);
  UNROLL for (int lane = 0; lane < VECTOR; ++lane) turned[lane] = lanes[VECTOR - 1 - lane];
  return VLOAD(turned);
}

// A whole piece of a dense row moves as one vector, whichever way the row runs. Any other moves an element at a time.
INLINE values_t load(const __global stored_t* first, enum walk walk, long step, int count) {
  if (walk == REPEATED) return (values_t)read_one(*first);
  if (count == VECTOR && walk == FORWARDS) return read_all(first);
  if (count == VECTOR && walk == BACKWARDS) return reversed(read_all(first - (VECTOR - 1)));
  value_t lanes[VECTOR];
  UNROLL for (int lane = 0; lane < VECTOR; ++lane) lanes[lane] = read_one(first[min(lane, count - 1) * step]);
  return VLOAD(lanes);
}

INLINE void store(__global stored_t* first, enum walk walk, long step, int count, values_t values) {
  if (count == VECTOR && walk == FORWARDS) {
    write_all(first, values);
  } else {
    value_t lanes[VECTOR];
    VSTORE(values, lanes);
    for (int lane = 0; lane < count; ++lane) first[lane * step] = write_one(lanes[lane]);
  }
}

#define AXIS_PARAMETER(name, axis) , long name##_##axis
#define AXIS_VALUE(name, axis) name##_##axis,
#define AXIS_OFFSET(name, axis) +(long)place.index[axis] * name##_##axis
#define PARAMETERS(n) , __global stored_t *data##n, long start##n, long step##n OUTER_AXES(AXIS_PARAMETER, stride##n)
#define STEP_OF(n) step_of(WALK##n, step##n)
#define FIRST_OF(n) data##n + (start##n + (long)place.column * STEP_OF(n) OUTER_AXES(AXIS_OFFSET, stride##n))
#define LOAD(n) const values_t values##n = load(FIRST_OF(n), WALK##n, STEP_OF(n), place.count);
#define LOADED(n) values##n
#define STORE(n) store(FIRST_OF(n), WALK##n, STEP_OF(n), place.count, results[item]);

__kernel __attribute__((SHAPE)) void elementwise(long pieces, long group_step, long round_step, long rounds,
                                                 long length OUTER_AXES(AXIS_PARAMETER, side) OPERANDS(PARAMETERS)) {
  const long sides[OUTER + 1] = {OUTER_AXES(AXIS_VALUE, side) 0};
  long first = get_group_id(0) * group_step + get_local_id(0);
  NO_UNROLL for (; rounds > 0; --rounds, first += round_step) {
    values_t results[ITEMS];
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      if (first + item * GROUP < pieces) {
        const place_t place = find(first + item * GROUP, length, sides);
        INPUTS(LOAD)
        results[item] = FORMULA(LOADED);
      }
    }
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      if (first + item * GROUP < pieces) {
        const place_t place = find(first + item * GROUP, length, sides);
        OUTPUT(STORE)
      }
    }
  }
}
