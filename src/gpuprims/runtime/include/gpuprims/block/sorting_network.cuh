// A bitonic merge across the warps of a block, which exchange their items through shared memory.
#pragma once

#include <gpuprims/block/tile.cuh>
#include <gpuprims/warp/sorting_network.cuh>

namespace gpuprims {

using SortTile = WarpStripedTile<kSortItemsPerThread>;

// bitonic_step_in_warp for a gap of a warp or more. Every comparison sends the larger item up, so warps past `count`
// would only ever hold padding, and stay idle.
template <bool kMirrors, class Item>
__device__ void bitonic_step_in_block(ThreadRun<Item>& items, int gap, SharedItems<Item> shared, int count) {
  constexpr int kAtOnce = 4;
  int partner = threadIdx.x ^ (kMirrors ? 2 * gap - 1 : gap);
  if (SortTile(count).is_active()) {
    shared.template put_run<kSortItemsPerThread>(threadIdx.x * kSortItemsPerThread, items);
  }
  __syncthreads();
  if (SortTile(count).is_active() && partner / kWarpSize * kSortItemsPerWarp < count) {
#pragma unroll
    for (int first = 0; first < kSortItemsPerThread; first += kAtOnce) {
      Item others[kAtOnce];
      shared.template get_run<kAtOnce>(partner * kSortItemsPerThread + first, others);
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        Item& own = items[kMirrors ? kSortItemsPerThread - 1 - first - i : first + i];
        own = min_or_max((threadIdx.x & gap) == 0, own, others[i]);
      }
    }
  }
  __syncthreads();
}

// Merges the threads' sorted runs into one run of `count` items, padded to whole warps. It calls __syncthreads(), so
// all threads must call it.
template <class Item>
__device__ void bitonic_merge_in_block(ThreadRun<Item>& items, int count, SharedItems<Item> shared) {
  bool is_active = SortTile(count).is_active();
  bitonic_merge(items, count, is_active, [&](auto mirrors, int gap) {
    if (gap >= kWarpSize) {
      bitonic_step_in_block<decltype(mirrors)::value>(items, gap, shared, count);
    } else if (is_active) {
      bitonic_step_in_warp<decltype(mirrors)::value>(items, gap);
    }
  });
}

}  // namespace gpuprims
