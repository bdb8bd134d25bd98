// The merge path of a segmented reduction. It merges the rows with the segments' ends, so each step either takes a row
// or ends a segment. Equal ranges of the path are equal work, however long or empty the segments are.
//
// A tile is one such range. In a block, each group of threads lies across a row, and takes kSteps consecutive steps.
#pragma once

#include "flat_offsets.cuh"
#include "params.cuh"

namespace gpuprims::segment_reduce {

struct Tiling {
  int lanes;             // threads in a group, each with one vector of columns
  int groups;            // that reduce a tile; any other threads only help to load it
  int fix_up_lane_bits;  // in the fix-up kernel, a group has 2^this threads
};

// Its rows and segments are those of all the outer rows, gaps included.
template <class Config_, bool kHasOuter, int kSteps>
struct MergePathParams : ReduceParams<Config_> {
  using Config = Config_;
  using State = typename Config::State;
  using ReduceParams<Config>::shape;

  const typename Config::In* data;
  FlatOffsets<kHasOuter> flat;
  Tiling tiling;
  int tiles;             // along the path
  double ends_per_step;  // on average, for the search's first guess
  // The rest is null when there is one tile.
  int64_t* ends_before;   // how many segments end before each tile, and before the end of the path
  State* first_partials;  // each tile's partial result for the first segment that ends in it
  State* carry_outs;      // and for the segment that is open at its end

  __host__ __device__ int tile_steps() const { return tiling.groups * kSteps; }
  __host__ __device__ int64_t rows() const { return flat.rows(); }
  __host__ __device__ int64_t segments() const { return flat.count() - 1; }

  __device__ int64_t length_of(int64_t segment) const {
    return this->reads_lengths() ? flat[segment + 1] - flat[segment] : 0;
  }

  // The path starts at `origin`, the first segment's first row.
  __device__ int64_t step_of_end(int64_t segment, int64_t origin) const { return flat[segment + 1] - origin + segment; }

  // `at` is where the result would go if the gaps had results too.
  template <class Operator, class Length>
  __device__ void write_at(Vector<typename Operator::State, Config::kWidth> state, Length length, int64_t segment,
                           int64_t at) const {
    auto end = flat.locate(segment + 1);
    if (end.is_first) return;
    if constexpr (kHasOuter && Config::kEpilogue == Epilogue::kPosition) {
#pragma unroll
      for (auto& each : state.items) each.position -= Operator::is_empty(each) ? 0 : end.outer * shape.rows;
    }
    this->template write<Operator>(state, length, at - end.outer * shape.columns);
  }

  template <class Operator, class Length>
  __device__ void write_segment(const Vector<typename Operator::State, Config::kWidth>& state, Length length,
                                int64_t segment, int64_t column) const {
    write_at<Operator>(state, length, segment, segment * shape.columns + column);
  }
};

}  // namespace gpuprims::segment_reduce
