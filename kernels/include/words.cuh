// Bits moved and retyped without conversion, in a way that both CUDA and HIP compile.
#pragma once

template <typename To, typename From>
__device__ To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From), "both types must have the same size");
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <int Bytes>
struct Words;
template <>
struct Words<1> {
  using Type = unsigned char;
};
template <>
struct Words<2> {
  using Type = unsigned short;
};
template <>
struct Words<4> {
  using Type = unsigned;
};
template <>
struct Words<8> {
  using Type = uint2;
};
template <>
struct Words<16> {
  using Type = uint4;
};

// A vector travels as one built-in word, so that it is one load, and narrow elements stay packed until they are used.
template <int Bytes>
using WordOf = typename Words<Bytes>::Type;
