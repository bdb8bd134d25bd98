// A segmented sort of short segments by a sorting network in registers. All are padded to one power of two, so a warp
// sorts as many at once as fill its items. Shared memory turns coalesced accesses into a run for each thread and back.
#pragma once

#include <gpuprims/warp/sorting_network.cuh>

namespace gpuprims {

// Index holds any offset into the arrays.
template <class Traits, class Index>
struct WarpSort {
  using Bits = typename Traits::Bits;
  using Key = typename Traits::Key;
  using Value = typename Traits::Value;
  using Item = typename Traits::Item;
  using Order = typename Traits::Order;
  using Arrays = typename Traits::Arrays;

  static constexpr int kMinLengthBits = 2, kMaxLengthBits = 9;  // of the padded length
  static_assert(1 << kMaxLengthBits == kSortItemsPerWarp);

  struct alignas(kVectorBytes) Segment {
    Index first_key, first;  // its offset in the source's keys, and in all other arrays
    uint32_t last;           // its length minus one
    Value first_position;
  };

  // A group of kGroup threads, a warp or the whole block, loads and stores together, and all of them must call this.
  // Only the first `segment_count` segments are read.
  template <int kGroup, class Stride>
  __device__ static void sort(const Order& order, const Arrays& from, const Arrays& to, const Segment* segments,
                              int segment_count, int length_bits, Stride key_stride, Stride stride,
                              SharedItems<Item> shared) {
    uint32_t thread = threadIdx.x % kGroup;
    // Calls `use(i, segment, item, place in shared memory)` for each of this thread's accesses.
    auto for_each_access = [&](Stride step, auto use) {
      AccessPattern pattern(kGroup * kSortItemsPerThread, length_bits, step != 1);
#pragma unroll
      for (int i = 0; i < kSortItemsPerThread; i++) {
        uint32_t access = i * kGroup + thread, segment = pattern.segment(access), item = pattern.item(access);
        use(i, segments[min(segment, segment_count - 1)], item, step == 1 ? access : segment << length_bits | item);
      }
    };

    // Places past the last segment repeat it, and padding repeats a segment's last item, so no load needs a guard.
    Key keys[kSortItemsPerThread];
    for_each_access(key_stride, [&](int i, Segment segment, uint32_t item, uint32_t) {
      keys[i] = order.encode(__ldg(from.keys + Index(segment.first_key + min(item, segment.last) * Index(key_stride))));
      keys[i] = item <= segment.last ? keys[i] : Order::kMaxKey;
    });
    for_each_access(key_stride,
                    [&](int i, Segment, uint32_t item, uint32_t place) { shared.put(place, Item::of(keys[i], item)); });
    sync_group<kGroup>();

    ThreadRun<Item> items;
    shared.template get_run<kSortItemsPerThread>(thread * kSortItemsPerThread, items);
    sort_in_thread(items, 1 << length_bits);
    bitonic_merge_in_warp(items, 1 << length_bits);
    shared.template put_run<kSortItemsPerThread>(thread * kSortItemsPerThread, items);
    sync_group<kGroup>();

    // A repeated segment writes the same values again. Gathers stay within a segment, so they hit the cache.
    to.with_values([&](auto* sorted_values) {
      for_each_access(stride, [&](int, Segment segment, uint32_t item, uint32_t place) {
        Item sorted = shared.get(place);
        Index at = segment.first + item * Index(stride), source = min(sorted.place(), segment.last);
        Bits bits = Traits::kHasValues ? __ldg(from.keys + Index(segment.first_key + source * Index(key_stride)))
                                       : order.decode(sorted.key());
        Value value = Traits::kHasPayload ? __ldg(from.narrow_values() + Index(segment.first + source * Index(stride)))
                                          : segment.first_position + source;
        if (item <= segment.last && to.has_keys()) to.keys[at] = bits;
        if (item <= segment.last && Traits::kHasValues) sorted_values[at] = value;
      });
    });
  }

 private:
  // Consecutive threads run along a segment whose items are adjacent. Otherwise they run across the segments, which
  // are then likely to be neighbours in memory.
  struct AccessPattern {
    uint32_t segment_shift, segment_mask, item_shift, item_mask;

    __device__ AccessPattern(int group_items, int length_bits, bool is_across) : item_mask((1 << length_bits) - 1) {
      uint32_t segments = group_items >> length_bits;
      segment_shift = is_across ? 0 : length_bits;
      segment_mask = segments - 1;
      item_shift = is_across ? __ffs(segments) - 1 : 0;
    }

    __device__ uint32_t segment(uint32_t access) const { return access >> segment_shift & segment_mask; }
    __device__ uint32_t item(uint32_t access) const { return access >> item_shift & item_mask; }
  };

  template <int kGroup>
  __device__ static void sync_group() {
    kGroup == kWarpSize ? __syncwarp() : __syncthreads();
  }
};

}  // namespace gpuprims
