// Sorting networks over kThreadItems items to a thread. Their time does not depend on the data.
#pragma once

#include "items.cuh"

using ThreadItems = Item[kThreadItems];

// Items in shared memory: rows of 32, one word after another, with a gap that keeps both a warp's accesses to
// neighbouring items and its vector accesses to runs of them free of bank conflicts.
struct ItemTile {
  static constexpr int kRowWords = Item::kWords * kWarpSize + 4;
  uint32_t* words;

  __host__ __device__ static constexpr int bytes(int items) { return items / kWarpSize * kRowWords * 4; }

  __device__ uint32_t* at(uint32_t place) const { return words + place + place / kWarpSize * (kRowWords - kWarpSize); }

  __device__ void put(uint32_t place, const Item& item) const {
#pragma unroll
    for (int word = 0; word < Item::kWords; word++) at(place)[word * kWarpSize] = item.words[word];
  }

  // The item so many rows after `place`.
  __device__ Item get(uint32_t place, int rows = 0) const {
    Item item;
#pragma unroll
    for (int word = 0; word < Item::kWords; word++) item.words[word] = at(place)[rows * kRowWords + word * kWarpSize];
    return item;
  }

  // A run starts at a multiple of its length.
  template <int kCount>
  __device__ void get_run(uint32_t place, Item* items) const {
#pragma unroll
    for (int word = 0; word < Item::kWords; word++) {
      auto run = load_vector<kCount>(at(place) + word * kWarpSize);
#pragma unroll
      for (int i = 0; i < kCount; i++) items[i].words[word] = run[i];
    }
  }

  template <int kCount>
  __device__ void put_run(uint32_t place, const Item* items) const {
#pragma unroll
    for (int word = 0; word < Item::kWords; word++) {
      Vector<uint32_t, kCount> run;
#pragma unroll
      for (int i = 0; i < kCount; i++) run[i] = items[i].words[word];
      store_vector(at(place) + word * kWarpSize, run);
    }
  }
};

__device__ inline Item choose(bool takes_first, Item first, Item second) {
  Item chosen;
#pragma unroll
  for (int word = 0; word < Item::kWords; word++)
    chosen.words[word] = takes_first ? first.words[word] : second.words[word];
  return chosen;
}

__device__ inline Item smaller_or_larger(bool takes_smaller, const Item& own, const Item& other) {
  if constexpr (Item::kWords == 1) {
    return {{takes_smaller ? min(own.words[0], other.words[0]) : max(own.words[0], other.words[0])}};
  } else {
    return choose((own < other) == takes_smaller, own, other);
  }
}

__device__ inline void order_pair(Item& low, Item& high) {
  Item first = low;
  if constexpr (Item::kWords == 1) {
    low = smaller_or_larger(true, first, high), high = smaller_or_larger(false, first, high);
  } else {
    bool swaps = high < low;
    low = choose(swaps, high, first), high = choose(swaps, first, high);
  }
}

// Batcher's odd-even merge of each pair of sorted runs.
template <int kRun, int kGap = kRun>
__device__ void merge_runs(ThreadItems& items) {
#pragma unroll
  for (int i = 0; i + kGap < kThreadItems; i++) {
    bool leads = (i / kGap % 2 == 1) == (kGap < kRun);
    if (leads && i / (2 * kRun) == (i + kGap) / (2 * kRun)) order_pair(items[i], items[i + kGap]);
  }
  if constexpr (kGap > 1) merge_runs<kRun, kGap / 2>(items);
}

// Sorts each run of `length` items, a power of two from 4 up, as far as it lies in one thread.
__device__ inline void sort_in_thread(ThreadItems& items, int length = kThreadItems) {
  static_assert(kThreadItems == 16);
  merge_runs<1>(items);
  merge_runs<2>(items);
  if (length > 4) merge_runs<4>(items);
  if (length > 8) merge_runs<8>(items);
}

template <int kGap = kThreadItems / 2>
__device__ void sort_bitonic_in_thread(ThreadItems& items) {
#pragma unroll
  for (int i = 0; i < kThreadItems; i++) {
    if (i / kGap % 2 == 0) order_pair(items[i], items[i + kGap]);
  }
  if constexpr (kGap > 1) sort_bitonic_in_thread<kGap / 2>(items);
}

// The first step of a bitonic merge pairs items with their mirror images, and the others with those `gap` threads away.
template <bool kMirrors>
__device__ void exchange_in_warp(ThreadItems& items, int gap) {
  bool is_low = (threadIdx.x & gap) == 0;
  int mask = kMirrors ? 2 * gap - 1 : gap;
#pragma unroll
  for (int i = 0; i < kThreadItems / 2; i++) {
    int j = kThreadItems - 1 - i;
    Item first = shuffle_xor(items[i], mask), last = shuffle_xor(items[j], mask);
    items[i] = smaller_or_larger(is_low, items[i], kMirrors ? last : first);
    items[j] = smaller_or_larger(is_low, items[j], kMirrors ? first : last);
  }
}

// Every exchange sends the larger item up, so warps past `count` would only ever hold padding, and stay idle.
template <bool kMirrors>
__device__ void exchange_in_block(ThreadItems& items, int gap, ItemTile tile, int count) {
  constexpr int kPart = 4;
  int partner = threadIdx.x ^ (kMirrors ? 2 * gap - 1 : gap);
  if (Hand(count).is_active()) tile.put_run<kThreadItems>(threadIdx.x * kThreadItems, items);
  __syncthreads();
  if (Hand(count).is_active() && partner / kWarpSize * kWarpItems < count) {
#pragma unroll
    for (int first = 0; first < kThreadItems; first += kPart) {
      Item others[kPart];
      tile.get_run<kPart>(partner * kThreadItems + first, others);
#pragma unroll
      for (int i = 0; i < kPart; i++) {
        Item& own = items[kMirrors ? kThreadItems - 1 - first - i : first + i];
        own = smaller_or_larger((threadIdx.x & gap) == 0, own, others[i]);
      }
    }
  }
  __syncthreads();
}

// Merges the threads' sorted items into runs of `length`. Only runs longer than a warp's items use `tile`.
template <bool kAcrossWarps>
__device__ void merge_threads(ThreadItems& items, int length, ItemTile tile = {}) {
  bool is_active = !kAcrossWarps || Hand(length).is_active();
#pragma unroll 1
  for (int half = 1; half * kThreadItems < length; half *= 2) {
    if (kAcrossWarps && half >= kWarpSize) {
      exchange_in_block<true>(items, half, tile, length);
    } else if (is_active) {
      exchange_in_warp<true>(items, half);
    }
#pragma unroll 1
    for (int gap = half / 2; gap > 0; gap /= 2) {
      if (kAcrossWarps && gap >= kWarpSize) {
        exchange_in_block<false>(items, gap, tile, length);
      } else if (is_active) {
        exchange_in_warp<false>(items, gap);
      }
    }
    if (is_active) sort_bitonic_in_thread(items);
  }
}
