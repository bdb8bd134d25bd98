// Binary search by one thread, and k-ary search by neighbouring lanes of a warp.
#pragma once

#include <gpuprims/launch.cuh>

namespace gpuprims {

// The first i in [low, high) for which `is_before(i)` is false, or `high`.
template <class Index, class Predicate>
__device__ Index partition_point(Index low, Index high, Predicate is_before) {
  while (low < high) {
    Index middle = low + (high - low) / 2;
    if (is_before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// How many of this thread's group of kLanes neighbouring lanes vote yes.
template <int kLanes>
__device__ int count_votes(bool vote) {
  unsigned group = (kAllLanes >> (kWarpSize - kLanes)) << (lane_index() - threadIdx.x % kLanes);
  return __popc(__ballot_sync(group, vote) & group);
}

// partition_point by kLanes neighbouring lanes together, in fewer round trips to memory.
template <int kLanes, class Predicate>
__device__ int64_t cooperative_partition_point(int64_t low, int64_t high, Predicate is_before) {
  int lane = threadIdx.x % kLanes;
  while (low < high) {
    int64_t step = (high - low) / (kLanes + 1) + 1, probe = low + (lane + 1) * step - 1;
    int passed = count_votes<kLanes>(probe < high && is_before(probe));
    low += passed * step;
    high = min(high, low + step - 1);
  }
  return low;
}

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
  int passed = count_votes<kLanes>(is_before(probe(lane)));
  // Otherwise the search keeps its whole range, whose first probes other searches have left in the cache.
  if (passed > 0 && passed < kLanes) low = probe(passed - 1) + 1, high = probe(passed);
  return cooperative_partition_point<kLanes>(low, high, is_before);
}

}  // namespace gpuprims
