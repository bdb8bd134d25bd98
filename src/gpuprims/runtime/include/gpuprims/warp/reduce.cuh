// Prefix sums and maxima of integers across a warp. All lanes must call them.
#pragma once

#include <gpuprims/numeric.cuh>

namespace gpuprims {

template <class T>
__device__ T inclusive_sum_in_warp(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    T earlier = shuffle_up(value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

__device__ inline uint32_t max_in_warp(uint32_t value) { return __reduce_max_sync(kAllLanes, value); }

__device__ inline uint64_t max_in_warp(uint64_t value) {
  uint32_t high = max_in_warp(uint32_t(value >> 32));
  return uint64_t(high) << 32 | max_in_warp(uint32_t(value >> 32) == high ? uint32_t(value) : 0u);
}

}  // namespace gpuprims
