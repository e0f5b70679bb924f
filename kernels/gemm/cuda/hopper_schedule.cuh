// Which tiles a block of the Hopper kernel computes. Every role works this out for itself, and all agree.
#pragma once
#include "groups.cuh"
#include "hopper_ring.cuh"
#include "tiling.cuh"

constexpr int kCluster = kPlane * SPLIT;
constexpr int kClusterRowsOfA = SWAP ? CLUSTER_N * TILE_N : CLUSTER_M * TILE_M;

// Where a tile, or a warpgroup's first slab, lies in D.
struct Origin {
  u32 matrix, row, column;  // the matrix of a batch, or the group
  u32 end;                  // if GROUPED, the row of A and C at which the group ends

  __device__ u32 in_a() const { return SWAP ? column : row; }
  __device__ u32 in_b() const { return SWAP ? row : column; }
  __device__ u32 matrix_of_a() const { return GROUPED ? 0 : matrix; }  // and of C
};

// The work of one cluster, counted in its tiles of (CLUSTER_M * TILE_M) x (CLUSTER_N * TILE_N).
struct Schedule {
  u32 rows, columns, batches, band;
  u32 last_row, last_column;  // where the last tiles start
  StepRange steps;
  ClusterPlace cluster;
  GroupTable<kClusterRowsOfA> groups;

  __device__ u32 first() const { return blockIdx.x / kCluster; }
  __device__ u32 stride() const { return gridDim.x / kCluster; }
  __device__ u32 end() const { return GROUPED ? groups.tile_rows() * tiles_of_b() : rows * columns * batches; }

  // TMA fills a line with zeros more slowly than it loads one. So a tile that would stick out is moved back, and
  // writes some of its neighbour's elements a second time, with the same values.
  __device__ __forceinline__ Origin origin(u32 tile) const {
    if constexpr (GROUPED) return origin_in_group(tile);
    const TilePlace at = place_tile(tile, rows, columns, band);
    return {at.batch, min(first_row(at), last_row), min(first_column(at), last_column)};
  }

  // The splits' partial sums follow each other like further batches.
  __device__ __forceinline__ Origin output_origin(u32 tile, int first_slab) const {
    const Origin at = origin(tile);
    return {at.matrix + blockIdx.y * batches, at.row + 64 * first_slab, at.column, at.end};
  }

 private:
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
      return {group.index, min(first_row(at), last_row), group.first_row + first_column(at), group.end_row};
    } else {
      const TilePlace at = place_tile(index, tiles_of_a, columns, band);
      return {group.index, group.first_row + first_row(at), min(first_column(at), last_column), group.end_row};
    }
  }
};
