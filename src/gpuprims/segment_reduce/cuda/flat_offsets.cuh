// The offsets of all the outer rows as one list, as if those rows lay end to end. After each one's segments comes a
// gap, which holds the items up to the next one's first segment and has no result.
#pragma once

#include <gpuprims/numeric.cuh>
#include <gpuprims/offsets.cuh>

namespace gpuprims {

struct Outer {
  int64_t count, pitch;                   // between the offsets of two outer rows; 0 if they share them
  Divisor<uint64_t> by_slots, by_length;  // the offsets and the items of one
};

template <bool kHasOuter>
struct FlatOffsets {
  Offsets of_row;
  Outer outer;

  struct Place {
    int64_t outer, at;  // in memory
    bool is_first;      // of a later outer row
  };

  __host__ __device__ int64_t rows() const { return (kHasOuter ? outer.count : 1) * of_row.length; }
  __host__ __device__ int64_t count() const { return (kHasOuter ? outer.count : 1) * of_row.count; }
  __device__ int64_t outer_of_row(int64_t row) const { return kHasOuter ? outer.by_length.divide(row) : 0; }

  __device__ Place locate(int64_t i) const {
    if (!kHasOuter) return {0, i, false};
    int64_t own = outer.by_slots.divide(i), slot = i - own * of_row.count;
    return {own, own * outer.pitch + slot, slot == 0};
  }

  __device__ int64_t operator[](int64_t i) const {
    Place place = locate(i);
    return place.outer * of_row.length + of_row[place.at];
  }
};

}  // namespace gpuprims
