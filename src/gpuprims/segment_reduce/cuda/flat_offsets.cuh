// Presents the offsets of all the outer rows as one list, as if those rows lay end to end. After each outer row's
// segments comes a gap: a segment that holds the items up to the next outer row's first segment, and has no result.
#pragma once

#include <gpuprims/numeric.cuh>
#include <gpuprims/offsets.cuh>

namespace gpuprims::segment_reduce {

// The dimensions before the axis.
struct Outer {
  int64_t count;
  int64_t pitch;                          // between the offsets of two outer rows; 0 if they share their offsets
  Divisor<uint64_t> by_slots, by_length;  // the number of offsets, and of data rows, in one outer row
};

template <bool kHasOuter>
struct FlatOffsets {
  Offsets of_row;
  Outer outer;

  struct Location {
    int64_t outer;
    int64_t at;     // the offset's index in memory
    bool is_first;  // of its outer row, so that it ends a gap
  };

  __host__ __device__ int64_t rows() const { return (kHasOuter ? outer.count : 1) * of_row.length; }
  __host__ __device__ int64_t count() const { return (kHasOuter ? outer.count : 1) * of_row.count; }
  __device__ int64_t outer_of_row(int64_t row) const { return kHasOuter ? outer.by_length.divide(row) : 0; }

  __device__ Location locate(int64_t i) const {
    if (!kHasOuter) return {0, i, false};
    int64_t own = outer.by_slots.divide(i), slot = i - own * of_row.count;
    return {own, own * outer.pitch + slot, slot == 0};
  }

  __device__ bool is_valid(int64_t i) const {
    Location location = locate(i);
    int64_t offset = of_row.raw(location.at), before = location.is_first || i == 0 ? 0 : of_row.raw(location.at - 1);
    return before <= offset && offset <= of_row.length;
  }

  __device__ int64_t operator[](int64_t i) const {
    Location location = locate(i);
    return location.outer * of_row.length + of_row[location.at];
  }
};

}  // namespace gpuprims::segment_reduce
