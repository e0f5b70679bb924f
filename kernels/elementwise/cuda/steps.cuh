// An Element as it is stored, a Value as it is computed with, and the steps of a formula, which mean what NumPy's do.
// The includer defines DTYPE, or INTEGER_BITS and SIGNED.
#pragma once

#define STEP __device__ __forceinline__ Value
#define CONSTANT(literal) Value(literal)

#ifdef INTEGER_BITS
#include "words.cuh"

#if SIGNED
#define SIGNEDNESS signed
#else
#define SIGNEDNESS unsigned
#endif
#if INTEGER_BITS == 8
using Element = SIGNEDNESS char;
#elif INTEGER_BITS == 16
using Element = SIGNEDNESS short;
#elif INTEGER_BITS == 32
using Element = SIGNEDNESS int;
#else
using Element = SIGNEDNESS long long;
#endif
using Value = Element;
// Unsigned and never promoted, so that overflow wraps.
#if INTEGER_BITS == 64
using Bits = unsigned long long;
#else
using Bits = unsigned;
#endif

STEP widen(Element element) { return element; }
STEP narrow(Value value) { return value; }

STEP do_add(Value a, Value b) { return Bits(a) + Bits(b); }
STEP do_subtract(Value a, Value b) { return Bits(a) - Bits(b); }
STEP do_multiply(Value a, Value b) { return Bits(a) * Bits(b); }
STEP do_negative(Value a) { return do_subtract(0, a); }
STEP do_minimum(Value a, Value b) { return a < b ? a : b; }
STEP do_maximum(Value a, Value b) { return a < b ? b : a; }
STEP do_absolute(Value a) { return SIGNED ? do_maximum(a, do_negative(a)) : a; }
STEP do_bitwise_and(Value a, Value b) { return a & b; }
STEP do_bitwise_or(Value a, Value b) { return a | b; }
STEP do_bitwise_xor(Value a, Value b) { return a ^ b; }
STEP do_invert(Value a) { return ~a; }
STEP do_left_shift(Value a, Value b) { return Bits(a) << b; }
STEP do_right_shift(Value a, Value b) { return a >> b; }

// Rounds down, and gives 0 for a divisor of 0.
STEP do_floor_divide(Value a, Value b) {
  if (b == 0) return 0;
  if (SIGNED && b == Value(-1)) return do_negative(a);
  return a / b - (SIGNED && a % b != 0 && (a < 1) != (b < 1));
}
STEP do_remainder(Value a, Value b) { return b == 0 ? 0 : do_subtract(a, do_multiply(do_floor_divide(a, b), b)); }

#else
#include "reals.cuh"

using Value = Real;

STEP do_add(Value a, Value b) { return a + b; }
STEP do_subtract(Value a, Value b) { return a - b; }
STEP do_multiply(Value a, Value b) { return a * b; }
STEP do_divide(Value a, Value b) { return a / b; }
STEP do_negative(Value a) { return -a; }
STEP do_absolute(Value a) { return fabs(a); }
STEP do_minimum(Value a, Value b) { return fmin(a, b); }
STEP do_maximum(Value a, Value b) { return fmax(a, b); }
STEP do_sqrt(Value a) { return sqrt(a); }
STEP do_exp(Value a) { return exp(a); }
STEP do_log(Value a) { return log(a); }
STEP do_tanh(Value a) { return tanh(a); }
#endif

using Word = WordOf<VECTOR * sizeof(Element)>;
