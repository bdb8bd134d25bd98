// The job as a path of steps, each of which takes a row or ends a segment. Equal pieces of the path are equal work,
// however long or empty the segments are.
#pragma once

#include "job.cuh"

struct Tiling {
  int64_t lanes;           // threads that lie across a tile, each with a unit of kWidth columns
  int64_t join_lane_bits;  // 2^this of them lie across the join
  int64_t tiles_ahead;     // that is prefetched
};

struct Path : Job {
  Tiling tiling;
  int groups, tiles;  // of lanes in a block, and down the path
  int64_t units;      // in a row
  int strips;         // of tiles, across the columns
  // The rest is null when there is one tile.
  int64_t* ends_before;  // each tile, and one past the last
  State* heads;          // a tile's share of the first segment that ends in it
  State* tails;          // a tile's share of the segment that is open at its end

  __host__ __device__ int tile_steps() const { return groups * kSteps; }

  // The path starts at the first segment's first row.
  __device__ int64_t step_of_end(int64_t segment, int64_t origin) const {
    return offsets[segment + 1] - origin + segment;
  }
};
