// Predicated loads of single values that no thread of the launch writes. Without the predicate, the value is 0:
// if it were left undefined, ptxas would keep its register reserved from the start of the kernel.
#pragma once
#include "types.cuh"

#define LOAD_IF(qualifier, type, constraint, bits)                                                                    \
  asm qualifier("{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\nmov." type " %0, 0;\n@p ld.global.nc." type " %0, [%1];\n}" \
                : "=" constraint(bits)                                                                                \
                : "l"(from), "r"(int(wanted)))

// The compiler may move this load, and merges equal ones.
template <class T>
__device__ __forceinline__ T load_if(bool wanted, const T* from) {
  T value;
  if constexpr (sizeof(T) == 2) {
    LOAD_IF(, "b16", "h", value.bits);
  } else if constexpr (sizeof(T) == 4) {
    LOAD_IF(, "b32", "f", value);
  } else {
    LOAD_IF(, "b64", "d", value);
  }
  return value;
}

// This one starts where it is written, long before its value is used. Word is u16 or u32.
template <class Word>
__device__ __forceinline__ Word load_now_if(bool wanted, const Word* from) {
  Word word;
  if constexpr (sizeof(Word) == 2) {
    LOAD_IF(volatile, "b16", "h", word);
  } else {
    LOAD_IF(volatile, "b32", "r", word);
  }
  return word;
}

#undef LOAD_IF

__device__ __forceinline__ void prefetch_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}
