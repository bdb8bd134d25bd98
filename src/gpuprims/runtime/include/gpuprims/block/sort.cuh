// An interpolation sort of one tile by one block, which reads and writes each item once.
//
//   1. A counting sort by linear interpolation scatters the keys over about half as many bins as the block can hold
//      keys. That leaves each within a few places of its final one.
//   2. If a bin is crowded, the counts serve as a cumulative distribution function for a second counting sort. With
//      values, that is repeated once if bins stay crowded, which resolves finer clusters.
//   3. Rounds of an odd-even merge-split sort between neighbouring threads repair what is still out of order. If bins
//      are still crowded, or a few rounds are not enough, a merge sort finishes the tile.
//
// The order within a bin depends on timing, but step 3 always ends in the one sorted order. So the bins decide the
// speed, and never the result.
#pragma once

#include <gpuprims/block/merge_sort.cuh>
#include <gpuprims/block/reduce.cuh>

namespace gpuprims {

// Shared memory for MinMax::in_block and scan_counters.
template <class Key>
struct alignas(kVectorBytes) WarpPartials {
  MinMax<Key> extremes[kWarpSize];
  uint32_t counts[kWarpSize];
};

// By how many bits differences up to `range` must be shifted down to fit `bits`. 32-bit keys are never shifted.
template <class Key>
__device__ inline int excess_bits(Key range, int bits) {
  return sizeof(Key) == 8 ? max(64 - bits - __clzll(range), 0) : 0;
}

// The block may have any whole number of warps, and sorts up to kSortItemsPerThread items for each thread.
template <class Traits>
struct BlockSort {
  using Bits = typename Traits::Bits;
  using Key = typename Traits::Key;
  using Value = typename Traits::Value;
  using Item = typename Traits::Item;
  using Order = typename Traits::Order;
  using Arrays = typename Traits::Arrays;

  template <class Stride>
  struct SortRange {
    int64_t first_key, first;  // its offset in the source's keys, and in all other arrays
    Stride key_stride, stride;
    int count;
    Value first_position;  // for a source without values
  };

  static constexpr int shared_bytes(int threads) {
    int items = threads * kItems;
    int item_bytes = std::max<int>(SharedItems<Item>::bytes(items), items * sizeof(Value));
    return sizeof(WarpPartials<Key>) + threads * kBinsPerThread * 4 + item_bytes;
  }

  // All threads must call it, and call __syncthreads() before they use `shared` for anything else. `from` and `to` may
  // be the same memory.
  template <class Stride>
  __device__ static void sort(const Order& order, const Arrays& from, const Arrays& to, const SortRange<Stride>& range,
                              void* shared) {
    Storage storage(shared);
    const Bits* source = from.keys + range.first_key;
    Key keys[kItems] = {};
    SortTile input(range.count);
    input.load(source, keys, range.key_stride);
    input.for_all([&](int i) { keys[i] = order.encode(keys[i]); });
    if (int repairs = scatter_to_bins(input, keys, storage); repairs != kIsSorted) {
      sort_nearly_sorted(storage.items, range.count, repairs);
    }

    // Each thread writes from `lag` places before its own, so that warps write whole sectors. The first threads wrap
    // round to the end.
    SortTile tile(range.count);
    int lag = range.stride == 1 && tile.count >= kWarpSize ? range.first % kWarpSize : 0;
    int second = tile.place(1) - lag, first = second - kWarpSize + (tile.first < lag ? tile.count : 0);
    Key sorted[kItems] = {};
    uint32_t places[kItems] = {};
    tile.for_all([&](int i) {
      Item item = i == 0 ? storage.items.get(first) : storage.items.get(second, i - 1);
      places[i] = item.place();
      sorted[i] = order.decode(item.key());
      if (order.is_ambiguous(item.key()) && places[i] < tile.count) sorted[i] = source[places[i] * range.key_stride];
    });
    if (kHasValues) __syncthreads();
    auto write = [&](auto* array, auto value_of) {
      using Target = std::remove_pointer_t<decltype(array)>;
      Target *of_first = array + range.first + first * range.stride,
             *of_second = array + range.first + second * range.stride;
      tile.for_items([&](int i) {
        *(i == 0 ? of_first : of_second + (i - 1) * kWarpSize * range.stride) = widen<Target>(value_of(i));
      });
    };

    // The values are loaded into shared memory while the keys are written, and then gathered from there.
    Value* staged = reinterpret_cast<Value*>(storage.items.words);
    Value moved[kItems] = {};
    bool reads_values = Traits::kHasPayload || (Traits::kHasPositions && from.values);
    const Value* value_source = from.narrow_values() + range.first;
    if (reads_values && sizeof(Value) >= 4) {
      const Value* own = value_source + tile.first * range.stride;
      tile.for_items(
          [&](int i) { copy_async<sizeof(Value)>(staged + tile.place(i), own + i * kWarpSize * range.stride); });
    } else if (reads_values) {  // copy_async would take the read-only path, and this kernel may have written the source
      tile.load(value_source, moved, range.stride);
      tile.for_all([&](int i) { staged[tile.place(i)] = moved[i]; });
    }
    if (to.has_keys()) to.with_keys([&](auto* array) { write(array, [&](int i) { return Bits(sorted[i]); }); });
    if constexpr (kHasValues) {
      wait_for_copies();
      if (reads_values) __syncthreads();
      if (reads_values) {
        tile.for_all([&](int i) { moved[i] = staged[places[i]]; });
      } else {
        tile.for_all([&](int i) { moved[i] = range.first_position + places[i]; });
      }
      to.with_values([&](auto* values) { write(values, [&](int i) { return moved[i]; }); });
    }
  }

 private:
  static constexpr bool kHasValues = Traits::kHasValues;
  static constexpr int kItems = kSortItemsPerThread, kBinsPerThread = 8;
  static constexpr int kCrowdedBin = 16;  // items; a power of two
  // A repair moves an item by up to 16 places. Without values a full bin is often of equal keys, which need none.
  static constexpr int kHopelessBin = kHasValues ? 32 : 128, kMaxRepairs = kHasValues ? 3 : 5, kIsSorted = -1;
  static constexpr int kMaxZooms = kHasValues ? 1 : 0;  // counting sorts after the second

  struct Storage {
    WarpPartials<Key>* partials;
    uint32_t* bins;
    SharedItems<Item> items;

    __device__ explicit Storage(void* shared)
        : partials(static_cast<WarpPartials<Key>*>(shared)),
          bins(reinterpret_cast<uint32_t*>(partials + 1)),
          items{bins + blockDim.x * kBinsPerThread} {}
  };

  // A linear map from keys to bins. Where the keys' range leaves low bits unused, places fill them, and spread ties.
  struct Interpolation {
    Key low;
    uint32_t down, up, scale, place_step;

    __device__ Interpolation(MinMax<Key> keys, int count, uint32_t bins) : low(keys.low), place_step(~0u / count) {
      down = excess_bits(keys.high - low, 32);
      uint32_t range = uint32_t((keys.high - low) >> down);
      up = __clz(range);
      constexpr float kJustUnderOne = 0x1.ffffp31f;  // as a 32-bit fraction; rounding must not reach past the last bin
      scale = uint32_t(bins * kJustUnderOne / float(__funnelshift_lc(~0u, range, up)));
    }

    // Gives | bin : 32 | fraction of the way through it : 32 |.
    __device__ uint64_t operator()(Key key, uint32_t place) const {
      return uint64_t(__funnelshift_lc(kHasValues ? place * place_step : 0, uint32_t((key - low) >> down), up)) * scale;
    }
  };

  // A cheap test for a frequent key: some thread of the block is then likely to hold it twice in close succession.
  __device__ static bool has_ties_in_thread(const SortTile& tile, const Key (&keys)[kItems]) {
    bool has_tie = false;
    if (!tile.is_full()) return false;
    tile.for_all([&](int i) {
      has_tie |= (i >= 1 && keys[i] == keys[max(i - 1, 0)]) | (i >= 2 && keys[i] == keys[max(i - 2, 0)]);
    });
    return has_tie;
  }

  // Steps 1 and 2. Puts the items into shared memory by bin, padded to whole warps. Returns how many repairs are worth
  // trying, or kIsSorted.
  __device__ static int scatter_to_bins(const SortTile& tile, Key (&keys)[kItems], const Storage& storage) {
    auto extremes = MinMax<Key>::of_none();
    tile.for_all([&](int i) { extremes.include(keys[i]); });
    clear_counters<kBinsPerThread>(storage.bins);
    extremes = extremes.in_block(storage.partials->extremes);

    uint32_t bin_count = blockDim.x * kBinsPerThread - kWarpSize;  // the rest are for padding
    bool has_bin_for_each_key = !kHasValues && extremes.high - extremes.low < bin_count - kWarpSize;
    Interpolation interpolate(extremes, tile.count, bin_count);
    uint32_t slots[kItems] = {};  // | rank within the bin : 16 | bin : 16 |
    tile.for_all([&](int i) { slots[i] = uint32_t(interpolate(keys[i], tile.place(i)) >> 32); });
    auto rank_in_bins = [&](uint32_t crowded_bin) {
      uint32_t all_slots = 0;
      tile.for_padding([&](int i) { slots[i] = bin_count + lane_index(); });
      tile.for_all([&](int i) { all_slots |= slots[i] += atomicAdd(storage.bins + slots[i], 1) << 16; });
      bool is_crowded = __syncthreads_or(all_slots >= crowded_bin << 16);
      scan_counters<kBinsPerThread>(storage.bins, storage.partials->counts);
      return is_crowded;
    };
    auto scatter = [&] {
      SortTile own(tile.count);
      uint32_t places[kItems] = {};
      own.for_all([&](int i) { places[i] = storage.bins[slots[i] & 0xffff] + (slots[i] >> 16); });
      own.for_all([&](int i) { storage.items.put(places[i], Item::of(keys[i], own.place(i))); });
      __syncthreads();
    };
    tile.for_padding([&](int i) { keys[i] = Order::kMaxKey; });
    int repairs = has_bin_for_each_key ? kIsSorted : kMaxRepairs;
    if (rank_in_bins(kCrowdedBin) && !has_bin_for_each_key) {
      // With up to a few distinct keys to a bin, the interpolation has already spread the ties well enough.
      bool has_ties = kHasValues && extremes.high - extremes.low > 3 * bin_count &&
                      __syncthreads_or(has_ties_in_thread(tile, keys));
      if (has_ties) scatter();
      SortTile again(tile.count);
      // Estimates each item's final place from its fraction of the way through its bin, and makes that its new bin. A
      // slot then holds | bin : 16 | fraction of the way through it : 16 |.
      auto rebin = [&](auto fraction_of) {
        again.for_all([&](int i) {
          const uint32_t* bin = storage.bins + min(slots[i] & 0xffff, bin_count - 1);
          uint32_t size = bin[1] - bin[0];
          uint32_t estimate =
              bin[0] * interpolate.place_step + __umulhi(fraction_of(i, bin[0], size), size * interpolate.place_step);
          slots[i] = __funnelshift_r(estimate * bin_count, __umulhi(estimate, bin_count), 16);
        });
      };
      auto by_key = [&](int i, uint32_t, uint32_t) { return uint32_t(interpolate(keys[i], again.place(i))); };
      // Where one key fills most of a bin, its items are spread by their places.
      auto by_key_or_place = [&](int i, uint32_t first, uint32_t size) {
        auto probe = [&](int sixths) { return storage.items.get(first + size * sixths / 6).key(); };
        Key common = probe(3);
        bool is_tie = size >= kCrowdedBin / 2 & common == probe(1) & common == probe(5);
        return !is_tie             ? by_key(i, first, size)
               : keys[i] == common ? again.place(i) * interpolate.place_step
               : keys[i] < common  ? 0
                                   : ~0u;
      };
      has_ties ? rebin(by_key_or_place) : rebin(by_key);
      uint32_t* fractions = storage.items.words;
#pragma unroll 1
      for (int zooms = 0;; zooms++) {
        __syncthreads();
        again.for_all([&](int i) {
          if (kHasValues) fractions[again.place(i)] = slots[i] << 16;
          slots[i] >>= 16;
        });
        clear_counters<kBinsPerThread>(storage.bins);
        __syncthreads();
        if (!rank_in_bins(kHopelessBin)) break;
        if (zooms == kMaxZooms) {
          repairs = 0;
          break;
        }
        rebin([&](int i, uint32_t, uint32_t) { return fractions[again.place(i)]; });
      }
    }
    scatter();
    return repairs;
  }

  // Step 3. Each thread sorts its run, and then merges its upper half with the next thread's lower half. Ends with
  // __syncthreads().
  __device__ static void sort_nearly_sorted(SharedItems<Item> shared, int count, int max_repairs) {
    constexpr int kHalf = kItems / 2;
    int first = threadIdx.x * kItems, middle = first + kHalf, next = first + kItems;
    ThreadRun<Item> items = {};
#pragma unroll 1
    for (int repairs = 0;; repairs++) {
      if (SortTile(count).is_active()) {
        shared.template get_run<kItems>(first, items);
        sort_in_thread(items);
      }
      if (repairs == max_repairs) break;
      if (first < count) shared.template put_run<kHalf>(first, items);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kHalf; i++) items[i] = items[kHalf + i];
      if (next < count) {
        shared.template get_run<kHalf>(next, items + kHalf);
        odd_even_merge<kHalf>(items);
        shared.template put_run<kHalf>(next, items + kHalf);
      }
      if (first < count) shared.template put_run<kHalf>(middle, items);
      __syncthreads();
      if (!__syncthreads_or(middle < count && items[0] < shared.get(middle - 1))) return;
    }
    merge_runs_in_block(items, count, shared);
  }
};

}  // namespace gpuprims
