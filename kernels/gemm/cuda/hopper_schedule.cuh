// Which tiles a block of the Hopper kernel computes. Every role works this out for itself, and all agree.
#pragma once
#include "groups.cuh"
#include "hopper_stream_k.cuh"

constexpr int kCluster = kPlane * SPLIT;
constexpr int kClusterRowsOfA = SWAP ? CLUSTER_N * TILE_N : CLUSTER_M * TILE_M;

// With WIDTH_UNIT, a group's rows are spread evenly over its tiles, each of which is only as many units wide as it
// needs. That takes SWAP, since wgmma's other side is always 64.
__device__ __forceinline__ u32 round_to_unit(u32 rows) {
  return (rows + kRowsPerLoadOfY - 1) / kRowsPerLoadOfY * kRowsPerLoadOfY;
}

// Where a tile, or a warpgroup's first slab, lies in D.
struct Origin {
  u32 matrix, row, column;  // the matrix of a batch, or the group
  u32 end;                  // if GROUPED, the row of A and C at which the group ends, or with WIDTH_UNIT the tile

  __device__ u32 in_a() const { return SWAP ? column : row; }
  __device__ u32 in_b() const { return SWAP ? row : column; }
  __device__ u32 matrix_of_a() const { return GROUPED ? 0 : matrix; }  // and of C

  // A group's origin comes from shared memory. The shuffles show the compiler that it is the same in all lanes.
  __device__ __forceinline__ Origin uniform() const {
    if constexpr (!GROUPED) return *this;
    return {__shfl_sync(~0u, matrix, 0), __shfl_sync(~0u, row, 0), __shfl_sync(~0u, column, 0),
            __shfl_sync(~0u, end, 0)};
  }

  // The columns of D that are loaded and multiplied.
  __device__ u32 width() const { return WIDTH_UNIT ? round_to_unit(end - column) : TILE_N; }
};

// Of the divisors that place a tile: (2^31 - 1) / divisor, rounded down.
struct Reciprocals {
  u32 matrix, band, height, last_height;
};

// Divides a number under 2^31, and leaves the remainder in its place. The product is at most one too small.
__device__ __forceinline__ u32 divide(u32& number, u32 divisor, u32 reciprocal) {
  u32 quotient = __umulhi(2 * number, reciprocal);
  number -= quotient * divisor;
  if (number >= divisor) ++quotient, number -= divisor;
  return quotient;
}

// The work of one cluster, counted in its tiles of (CLUSTER_M * TILE_M) x (CLUSTER_N * TILE_N).
struct Schedule {
  u32 rows, columns, batches, band;
  Reciprocals reciprocals;
  u32 last_row, last_column;  // where the last tiles start
  StepRange steps;
  ClusterPlace cluster;
  GroupTable<kClusterRowsOfA> groups;
  LastWaves last_waves;  // if STREAM_K

  __device__ u32 first() const { return blockIdx.x / kCluster; }
  __device__ u32 stride() const { return gridDim.x / kCluster; }
  __device__ u32 tiles() const { return GROUPED ? groups.tile_rows() * tiles_of_b() : rows * columns * batches; }
  __device__ u32 end() const { return STREAM_K ? last_waves.end() : tiles(); }
  __device__ Task task(u32 turn) const { return STREAM_K ? last_waves.task(turn, steps.count) : Task{turn, steps}; }

  // TMA fills a line with zeros more slowly than it loads one. So a tile that would stick out is moved back, and
  // writes some of its neighbour's elements a second time, with the same values.
  __device__ __forceinline__ Origin origin(u32 tile) const {
    if constexpr (GROUPED) return origin_in_group(tile);
    const TilePlace at = place(tile);
    return {at.batch, min(first_row(at), last_row), min(first_column(at), last_column)};
  }

  // The splits' partial sums follow each other like further batches.
  __device__ __forceinline__ Origin output_origin(u32 tile, int first_slab) const {
    const Origin at = origin(tile);
    return {at.matrix + blockIdx.y * batches, at.row + 64 * first_slab, at.column, at.end};
  }

 private:
  // As place_tile, whose divisions would hold up the first load.
  __device__ __forceinline__ TilePlace place(u32 index) const {
    const u32 batch = divide(index, rows * columns, reciprocals.matrix);
    const u32 bands_above = divide(index, band * columns, reciprocals.band);
    const u32 height = min(band, rows - bands_above * band);
    const u32 across = divide(index, height, height == band ? reciprocals.height : reciprocals.last_height);
    return {batch, bands_above * band + index, bands_above % 2 ? columns - 1 - across : across};
  }

  __device__ u32 tiles_of_b() const { return SWAP ? rows : columns; }
  __device__ u32 first_row(TilePlace at) const { return (at.row * CLUSTER_M + cluster.row()) * TILE_M; }
  __device__ u32 first_column(TilePlace at) const { return (at.column * CLUSTER_N + cluster.column()) * TILE_N; }

  // A group's tiles follow each other, so its B is read from memory once. Its last ones reach into the next group's
  // rows of A, whose results are not stored.
  __device__ __forceinline__ Origin origin_in_group(u32 tile) const {
    const Group group = groups.find(tile / tiles_of_b());
    const u32 index = tile - group.first_tile_row * tiles_of_b(), tiles_of_a = group.tile_rows(kClusterRowsOfA);
    if constexpr (SWAP) {
      const TilePlace at = place_tile(index, rows, tiles_of_a, band);
      if constexpr (WIDTH_UNIT > 0) {
        const u32 width = round_to_unit((group.end_row - group.first_row + tiles_of_a - 1) / tiles_of_a);
        const u32 first = group.first_row + at.column * width;
        return {group.index, min(first_row(at), last_row), first, min(first + width, group.end_row)};
      }
      return {group.index, min(first_row(at), last_row), group.first_row + first_column(at), group.end_row};
    } else {
      const TilePlace at = place_tile(index, tiles_of_a, columns, band);
      return {group.index, group.first_row + first_row(at), min(first_column(at), last_column), group.end_row};
    }
  }
};
