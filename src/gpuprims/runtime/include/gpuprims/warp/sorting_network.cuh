// Sorting networks in registers: Batcher's odd-even merge sort within a thread, and bitonic merges between the lanes of
// a warp. Each thread holds a run of consecutive SortItems. The time does not depend on the data.
#pragma once

#include <gpuprims/numeric.cuh>
#include <gpuprims/sort_items.cuh>

namespace gpuprims {

template <class Item>
using ThreadRun = Item[kSortItemsPerThread];

template <class Item>
__device__ inline Item select_item(bool takes_first, Item first, Item second) {
  Item chosen;
#pragma unroll
  for (int word = 0; word < Item::kWords; word++) {
    chosen.words[word] = takes_first ? first.words[word] : second.words[word];
  }
  return chosen;
}

template <class Item>
__device__ inline Item min_or_max(bool takes_min, const Item& own, const Item& other) {
  if constexpr (Item::kWords == 1) {
    return {{takes_min ? min(own.words[0], other.words[0]) : max(own.words[0], other.words[0])}};
  } else {
    return select_item((own < other) == takes_min, own, other);
  }
}

template <class Item>
__device__ inline void compare_and_swap(Item& low, Item& high) {
  Item first = low;
  if constexpr (Item::kWords == 1) {
    low = min_or_max(true, first, high), high = min_or_max(false, first, high);
  } else {
    bool swaps = high < low;
    low = select_item(swaps, high, first), high = select_item(swaps, first, high);
  }
}

// Merges each pair of sorted runs of kRun items.
template <int kRun, int kGap = kRun, class Item>
__device__ void odd_even_merge(ThreadRun<Item>& items) {
#pragma unroll
  for (int i = 0; i + kGap < kSortItemsPerThread; i++) {
    bool is_low = (i / kGap % 2 == 1) == (kGap < kRun);
    if (is_low && i / (2 * kRun) == (i + kGap) / (2 * kRun)) compare_and_swap(items[i], items[i + kGap]);
  }
  if constexpr (kGap > 1) odd_even_merge<kRun, kGap / 2>(items);
}

// Sorts each run of `length` items, a power of two from 4 up, as far as it lies in one thread.
template <class Item>
__device__ inline void sort_in_thread(ThreadRun<Item>& items, int length = kSortItemsPerThread) {
  static_assert(kSortItemsPerThread == 16);
  odd_even_merge<1>(items);
  odd_even_merge<2>(items);
  if (length > 4) odd_even_merge<4>(items);
  if (length > 8) odd_even_merge<8>(items);
}

template <int kGap = kSortItemsPerThread / 2, class Item>
__device__ void bitonic_merge_in_thread(ThreadRun<Item>& items) {
#pragma unroll
  for (int i = 0; i < kSortItemsPerThread; i++) {
    if (i / kGap % 2 == 0) compare_and_swap(items[i], items[i + kGap]);
  }
  if constexpr (kGap > 1) bitonic_merge_in_thread<kGap / 2>(items);
}

// One step of a bitonic merge. The first step pairs each item with its mirror image among 2 * gap threads, and the
// later ones pair it with the same item `gap` threads away.
template <bool kMirrors, class Item>
__device__ void bitonic_step_in_warp(ThreadRun<Item>& items, int gap) {
  bool is_low = (threadIdx.x & gap) == 0;
  int mask = kMirrors ? 2 * gap - 1 : gap;
#pragma unroll
  for (int i = 0; i < kSortItemsPerThread / 2; i++) {
    int j = kSortItemsPerThread - 1 - i;
    Item first = shuffle_xor(items[i], mask), last = shuffle_xor(items[j], mask);
    items[i] = min_or_max(is_low, items[i], kMirrors ? last : first);
    items[j] = min_or_max(is_low, items[j], kMirrors ? first : last);
  }
}

// Merges the threads' sorted runs into runs of `length`, a power of two up to a warp's items. All lanes must call it.
template <class Item>
__device__ void bitonic_merge_in_warp(ThreadRun<Item>& items, int length) {
#pragma unroll 1
  for (int half = 1; half * kSortItemsPerThread < length; half *= 2) {
    bitonic_step_in_warp<true>(items, half);
#pragma unroll 1
    for (int gap = half / 2; gap > 0; gap /= 2) bitonic_step_in_warp<false>(items, gap);
    bitonic_merge_in_thread(items);
  }
}

}  // namespace gpuprims
