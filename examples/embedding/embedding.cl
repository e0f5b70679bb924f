// One work-item copies the rows of TOKENS tokens.
#include "tilewright.h"

__kernel void embedding(__global const dtype* table, __global const int* ids, __global dtype* restrict y, int tokens,
                        int dim) {
  const int first = get_global_id(0) * TOKENS;
  for (int token = first; token < min(first + TOKENS, tokens); token++) {
    __global const dtype* row = table + (long)ids[token] * dim;
    for (int i = 0; i < dim; i++) y[(long)token * dim + i] = row[i];
  }
}
