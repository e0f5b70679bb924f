// Which group of a grouped GEMM a tile belongs to. `offsets` holds each group's end row, and only the device reads it.
// Every group starts a new row of tiles. Offsets are clamped to [0, m], so that wrong ones cannot cause a stray access.
#pragma once
#include "types.cuh"

struct Group {
  u32 index, first_row, end_row;
  u32 first_tile_row;  // the rows of tiles in all the groups before

  __device__ u32 tile_rows(u32 tile_m) const { return (max(end_row, first_row) - first_row + tile_m - 1) / tile_m; }
};

__device__ __forceinline__ u32 clamped_end(const int* offsets, u32 index, u32 m) {
  return min(u32(max(offsets[index], 0)), m);
}

// For a block with one tile. Past the last group's tiles, the index is `groups`.
__device__ __forceinline__ Group find_group(const int* offsets, u32 groups, u32 m, u32 tile_m, u32 tile_row) {
  Group group{};
  for (; group.index < groups; ++group.index, group.first_row = group.end_row) {
    group.end_row = clamped_end(offsets, group.index, m);
    if (tile_row < group.first_tile_row + group.tile_rows(tile_m)) break;
    group.first_tile_row += group.tile_rows(tile_m);
  }
  return group;
}

// For a persistent block: a prefix sum in shared memory, which any thread can search. It takes 8 bytes a group.
template <int TileM>
struct GroupTable {
  uint2* ends;  // of each group: x counts rows, and y rows of tiles
  u32 groups;

  // All threads of the block call it.
  __device__ __forceinline__ void build(const int* offsets, u32 m) const {
    for (u32 i = threadIdx.x; i < groups; i += blockDim.x) ends[i].x = clamped_end(offsets, i, m);
    __syncthreads();
    // Unless it sees that whole warps take this loop, the compiler keeps nothing after it in uniform registers.
    if (__shfl_sync(~0u, threadIdx.x / 32, 0) == 0) {
      for (u32 first = 0, before = 0; first < groups; first += 32) {
        const u32 i = first + threadIdx.x;
        u32 sum = i < groups ? Group{i, i ? ends[i - 1].x : 0, ends[i].x}.tile_rows(TileM) : 0;
#pragma unroll
        for (u32 distance = 1; distance < 32; distance *= 2) {
          const u32 lower = __shfl_up_sync(~0u, sum, distance);
          if (threadIdx.x >= distance) sum += lower;
        }
        if (i < groups) ends[i].y = before + sum;
        before += __shfl_sync(~0u, sum, 31);
      }
    }
    __syncthreads();
  }

  __device__ u32 tile_rows() const { return ends[groups - 1].y; }

  __device__ __forceinline__ Group find(u32 tile_row) const {
    u32 low = 0;
    for (u32 high = groups - 1; low < high;) {
      const u32 middle = (low + high) / 2;
      ends[middle].y > tile_row ? high = middle : low = middle + 1;
    }
    const uint2 before = low ? ends[low - 1] : uint2{};
    return {low, before.x, ends[low].x, before.y};
  }
};
