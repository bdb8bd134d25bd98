// Prefix sums, minima and maxima of integers across a block of any whole number of warps.
#pragma once

#include <gpuprims/memory.cuh>
#include <gpuprims/warp/reduce.cuh>

namespace gpuprims {

// `warp_totals` is shared memory with one value for each warp. Calls __syncthreads() once, so all threads must call it.
template <class T>
__device__ T exclusive_sum_in_block(T own, T* warp_totals) {
  T inclusive = inclusive_sum_in_warp(own);
  if (lane_index() == kWarpSize - 1) warp_totals[warp_index()] = inclusive;
  __syncthreads();
  T earlier = lane_index() < warp_index() ? warp_totals[lane_index()] : 0;
  if constexpr (sizeof(T) == 4) {
    return __reduce_add_sync(kAllLanes, earlier) + inclusive - own;
  } else {
    return shuffle_from(inclusive_sum_in_warp(earlier), kWarpSize - 1) + inclusive - own;
  }
}

// These two work on an array in shared memory that has kEach counters for each thread, a multiple of 4.
template <int kEach>
__device__ void clear_counters(uint32_t* counters) {
#pragma unroll
  for (int i = 0; i < kEach / 4; i++) reinterpret_cast<uint4*>(counters)[i * blockDim.x + threadIdx.x] = {};
}

// An exclusive scan in place. It ends with __syncthreads(), so all threads must call it.
template <int kEach>
__device__ void scan_counters(uint32_t* counters, uint32_t* warp_totals) {
  // With eight each, threads four apart would conflict in the same banks, so half of them load their vectors backwards.
  constexpr int kVectors = kEach / 4;
  bool is_backwards = kVectors == 2 && threadIdx.x & 4;
  auto address = [&](int i) { return counters + threadIdx.x * kEach + 4 * (i ^ is_backwards); };
  Vector<uint32_t, 4> own[kVectors];
  uint32_t sums[kVectors], total = 0;
#pragma unroll
  for (int i = 0; i < kVectors; i++) {
    own[i] = load_vector<4>(address(i));
    total += sums[i] = own[i][0] + own[i][1] + own[i][2] + own[i][3];
  }
  uint32_t earlier = exclusive_sum_in_block(total, warp_totals), before = 0;
#pragma unroll
  for (int i = 0; i < kVectors; i++) {
    uint32_t first = earlier + (is_backwards ? total - before - sums[i] : before), second = first + own[i][0];
    store_vector(address(i), Vector<uint32_t, 4>{{first, second, second + own[i][1], second + own[i][1] + own[i][2]}});
    before += sums[i];
  }
  __syncthreads();
}

template <class T>
struct MinMax {
  T low, high;

  __device__ static MinMax of_none() { return {~T(0), 0}; }
  __device__ void include(T value) { low = min(low, value), high = max(high, value); }
  __device__ MinMax in_warp() const { return {~max_in_warp(~low), max_in_warp(high)}; }

  // Calls __syncthreads() once, so all threads must call it.
  __device__ MinMax in_block(MinMax* warp_totals) const {
    MinMax of_warp = in_warp();
    if (lane_index() == 0) warp_totals[warp_index()] = of_warp;
    __syncthreads();
    return (lane_index() * kWarpSize < blockDim.x ? warp_totals[lane_index()] : of_none()).in_warp();
  }
};

}  // namespace gpuprims
