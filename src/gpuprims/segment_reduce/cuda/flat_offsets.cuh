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

// cooperative_partition_point, whose first probes lie ever further either side of `guess`. Where segments vary little
// in length, that saves most of the round trips.
template <int kLanes, class Predicate>
__device__ int64_t partition_point_near(int64_t guess, int64_t low, int64_t high, Predicate is_before) {
  if (low >= high) return low;
  constexpr int kStepBits = kLanes < kWarpSize ? 3 : 1;
  auto probe = [=](int lane) {
    int after = lane - kLanes / 2;
    return clamp(after < 0 ? guess - (1 << ~after * kStepBits) : guess + (1 << after * kStepBits) - 1, low, high - 1);
  };
  int lane = threadIdx.x % kLanes;
  unsigned group = (kAllLanes >> (kWarpSize - kLanes)) << (threadIdx.x % kWarpSize - lane);
  int passed = __popc(__ballot_sync(group, is_before(probe(lane))) & group);
  // Otherwise the search keeps its whole range, whose first probes other searches have left in the cache.
  if (passed > 0 && passed < kLanes) low = probe(passed - 1) + 1, high = probe(passed);
  return cooperative_partition_point<kLanes>(low, high, is_before);
}

}  // namespace gpuprims
