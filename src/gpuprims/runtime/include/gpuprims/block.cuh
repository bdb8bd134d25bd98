// Integer sums and extremes across a block of any whole number of warps, and the way its threads share a tile.
#pragma once

#include <gpuprims/memory.cuh>
#include <gpuprims/numeric.cuh>

namespace gpuprims {

__device__ inline int lane_index() { return threadIdx.x % kWarpSize; }
__device__ inline int warp_index() { return threadIdx.x / kWarpSize; }

// A thread's items of a tile. Each warp holds consecutive ones, so all warps but one are full or idle. Initialise the
// arrays that go with it: what an idle warp leaves unset would keep its registers through all the enclosing loops.
template <int kItems>
struct HandOf {
  static constexpr int kWarpItems = kItems * kWarpSize;
  static_assert((kItems & (kItems - 1)) == 0);
  int first, count;  // the place of its first item, and the tile's items

  __device__ explicit HandOf(int count) : count(count) {
    uint32_t thread;  // volatile, or the compiler would keep all the places in registers across every loop
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    first = thread / kWarpSize * kWarpItems + thread % kWarpSize;
  }

  __device__ int place(int i) const { return first + i * kWarpSize; }
  __device__ bool is_active() const { return (first & -kWarpItems) < count; }  // of the whole warp, as is_full
  __device__ bool is_full() const { return (first | (kWarpItems - 1)) < count; }

  // Padding included, in a warp that is active.
  template <class Use>
  __device__ void for_all(Use use) const {
    if (!is_active()) return;
#pragma unroll
    for (int i = 0; i < kItems; i++) use(i);
  }

  template <class Use>
  __device__ void for_items(Use use) const {
    if (is_full()) return for_all(use);
    for_all([&](int i) {
      if (i * kWarpSize < count - first) use(i);
    });
  }

  template <class Use>
  __device__ void for_padding(Use use) const {
    if (is_full()) return;
    for_all([&](int i) {
      if (i * kWarpSize >= count - first) use(i);
    });
  }

  // Padding repeats the last item.
  template <class T, class Held, class Stride>
  __device__ void load(const T* tile, Held (&items)[kItems], Stride stride) const {
    if (is_full()) {
      const T* own = tile + first * stride;
      for_all([&](int i) { items[i] = own[i * kWarpSize * stride]; });
    } else {
      for_all([&](int i) { items[i] = tile[min(place(i), count - 1) * stride]; });
    }
  }

  template <class T, class Held>
  __device__ void load(const T* tile, Held (&items)[kItems]) const {
    load(tile, items, 1);
  }
};

template <class T>
__device__ T inclusive_sum_in_warp(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    T earlier = shuffle_up(value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// `of_warps` is shared memory for one value to each warp. Holds one barrier.
template <class T>
__device__ T exclusive_sum_in_block(T own, T* of_warps) {
  T inclusive = inclusive_sum_in_warp(own);
  if (lane_index() == kWarpSize - 1) of_warps[warp_index()] = inclusive;
  __syncthreads();
  T earlier = lane_index() < warp_index() ? of_warps[lane_index()] : 0;
  if constexpr (sizeof(T) == 4) {
    return __reduce_add_sync(kAllLanes, earlier) + inclusive - own;
  } else {
    return shuffle_from(inclusive_sum_in_warp(earlier), kWarpSize - 1) + inclusive - own;
  }
}

// These two work on kEach counters to a thread, a multiple of 4.
template <int kEach>
__device__ void clear_counters(uint32_t* counters) {
#pragma unroll
  for (int i = 0; i < kEach / 4; i++) reinterpret_cast<uint4*>(counters)[i * blockDim.x + threadIdx.x] = {};
}

// Replaces each counter by the sum of those before it. Ends with a barrier.
template <int kEach>
__device__ void scan_counters(uint32_t* counters, uint32_t* of_warps) {
  // With eight each, threads four apart would meet in the same banks, so half of them take their vectors backwards.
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
  uint32_t earlier = exclusive_sum_in_block(total, of_warps), before = 0;
#pragma unroll
  for (int i = 0; i < kVectors; i++) {
    uint32_t first = earlier + (is_backwards ? total - before - sums[i] : before), second = first + own[i][0];
    store_vector(address(i), Vector<uint32_t, 4>{{first, second, second + own[i][1], second + own[i][1] + own[i][2]}});
    before += sums[i];
  }
  __syncthreads();
}

__device__ inline uint32_t max_in_warp(uint32_t value) { return __reduce_max_sync(kAllLanes, value); }

__device__ inline uint64_t max_in_warp(uint64_t value) {
  uint32_t high = max_in_warp(uint32_t(value >> 32));
  return uint64_t(high) << 32 | max_in_warp(uint32_t(value >> 32) == high ? uint32_t(value) : 0u);
}

template <class T>
struct Extremes {
  T low, high;

  __device__ static Extremes of_none() { return {~T(0), 0}; }
  __device__ void include(T value) { low = min(low, value), high = max(high, value); }
  __device__ Extremes in_warp() const { return {~max_in_warp(~low), max_in_warp(high)}; }

  // Holds one barrier.
  __device__ Extremes in_block(Extremes* of_warps) const {
    Extremes of_warp = in_warp();
    if (lane_index() == 0) of_warps[warp_index()] = of_warp;
    __syncthreads();
    return (lane_index() * kWarpSize < blockDim.x ? of_warps[lane_index()] : of_none()).in_warp();
  }
};

}  // namespace gpuprims
