// The job as a path of steps, each of which takes a row or ends a segment. Equal pieces of the path are equal work,
// however long or empty the segments are.
#pragma once

#include "flat_offsets.cuh"
#include "job.cuh"

struct Tiling {
  int64_t lanes;           // threads that lie across a tile, each with a unit of kWidth columns
  int64_t groups;          // of lanes that walk a tile; any other threads only help to move it
  int64_t join_lane_bits;  // 2^this of them lie across the join
};

// Its rows and segments are those of all the outer rows.
struct Path : Job {
  FlatOffsets<kHasOuter> flat;
  Tiling tiling;
  int groups, tiles;     // of lanes in a block, and down the path
  int64_t units;         // in a row
  int strips;            // of tiles, across the columns
  double ends_per_step;  // on average
  // The rest is null when there is one tile.
  int64_t* ends_before;  // each tile, and one past the last
  State* heads;          // a tile's share of the first segment that ends in it
  State* tails;          // a tile's share of the segment that is open at its end

  __host__ __device__ int tile_steps() const { return groups * kSteps; }
  __host__ __device__ int64_t rows() const { return flat.rows(); }
  __host__ __device__ int64_t segments() const { return flat.count() - 1; }
  __device__ int64_t length_of(int64_t segment) const { return kAverages ? flat[segment + 1] - flat[segment] : 0; }

  __device__ int64_t gathered_row(int64_t row) const {
    int64_t first = flat.outer_of_row(row) * shape.rows;
    return first + source_row(row - first);
  }

  // The path starts at the first segment's first row.
  __device__ int64_t step_of_end(int64_t segment, int64_t origin) const { return flat[segment + 1] - origin + segment; }

  // `place` is that of the result if the gaps had results too.
  template <class Of, class Length>
  __device__ void finish_at(Vector<typename Of::State, kWidth> state, Length length, int64_t segment,
                            int64_t place) const {
    auto end = flat.locate(segment + 1);
    if (end.is_first) return;
    if constexpr (kHasOuter && kGivesPositions) {
#pragma unroll
      for (auto& each : state.items) each.position -= Of::is_empty(each) ? 0 : end.outer * shape.rows;
    }
    Job::finish<Of>(state, length, place - end.outer * shape.columns);
  }

  template <class Of, class Length>
  __device__ void finish(const Vector<typename Of::State, kWidth>& state, Length length, int64_t segment,
                         int64_t column) const {
    finish_at<Of>(state, length, segment, segment * shape.columns + column);
  }
};
