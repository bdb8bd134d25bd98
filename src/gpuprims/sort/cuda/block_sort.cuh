// One block sorts up to kThreadItems items to a thread, reading and writing each once.
//
// Keys are spread by value over about as many bins as there are keys, which leaves each within a few places of its
// own. If a bin is crowded, the counts serve as a distribution function for a second spread. Then threads sort
// overlapping windows until nothing is out of order; where that takes too long, a bitonic network sorts the tile. So
// the bins decide the speed, never the result.
#pragma once

#include <gpuprims/partition.cuh>

#include "network.cuh"

constexpr int kBinsEach = 8;     // to a thread
constexpr int kCrowdedBin = 16;  // a power of two
constexpr int kMostRepairs = 5;  // each costs about an eighth of the network, and moves an item by up to 16 places

struct BlockSortMemory {
  struct alignas(kVectorBytes) Sums {
    Extremes<Key> extremes[kWarpSize];
    uint32_t counts[kWarpSize];
  };

  Sums* sums;
  uint32_t* bins;
  ItemTile tile;  // holds the cargo afterwards

  __device__ explicit BlockSortMemory(void* shared)
      : sums(static_cast<Sums*>(shared)),
        bins(reinterpret_cast<uint32_t*>(sums + 1)),
        tile{bins + blockDim.x * kBinsEach} {}

  static constexpr int bytes(int threads) {
    int items = threads * kThreadItems;
    return sizeof(Sums) + threads * kBinsEach * 4 + std::max<int>(ItemTile::bytes(items), items * sizeof(Cargo));
  }
};

// By how many bits differences up to `range` must be shifted to fit `bits`.
__device__ inline int excess_bits(Key range, int bits) {
  return sizeof(Key) == 8 ? max(64 - bits - __clzll(range), 0) : 0;
}

// A straight line from keys to bins. Where the keys leave bits unused, places split the ties.
struct Spread {
  Key low;
  uint32_t down, up, scale, place_step;

  __device__ Spread(Extremes<Key> keys, int count, uint32_t bins) : low(keys.low), place_step(~0u / count) {
    down = excess_bits(keys.high - low, 32);
    uint32_t range = uint32_t((keys.high - low) >> down);
    up = __clz(range);
    constexpr float kJustUnderOne = 0x1.ffffp31f;  // as a 32-bit fraction; rounding must not reach past the last bin
    scale = uint32_t(bins * kJustUnderOne / float(__funnelshift_lc(~0u, range, up)));
  }

  // The bin in the high word, and how far into it in the low one.
  __device__ uint64_t operator()(Key key, uint32_t place) const {
    return uint64_t(__funnelshift_lc(kCarries ? place * place_step : 0, uint32_t((key - low) >> down), up)) * scale;
  }
};

// A cheap sign of a key with many items: some thread of the block is then likely to hold two that are neighbours.
__device__ inline bool holds_ties(const Hand& hand, const Key (&keys)[kThreadItems]) {
  bool has_tie = false;
  if (!hand.is_full()) return false;
  hand.for_all([&](int i) {
    has_tie |= (i >= 1 && keys[i] == keys[max(i - 1, 0)]) | (i >= 2 && keys[i] == keys[max(i - 2, 0)]);
  });
  return has_tie;
}

// Puts the items into the tile by bin, padded to whole warps. Returns whether that has sorted them for certain.
__device__ inline bool spread_over_bins(const Hand& hand, Key (&keys)[kThreadItems], const BlockSortMemory& memory) {
  auto extremes = Extremes<Key>::of_none();
  hand.for_all([&](int i) { extremes.include(keys[i]); });
  clear_counters<kBinsEach>(memory.bins);
  extremes = extremes.in_block(memory.sums->extremes);

  uint32_t bin_count = blockDim.x * kBinsEach - kWarpSize;  // the rest are for padding
  bool has_bin_for_each_key = !kCarries && extremes.high - extremes.low < bin_count - kWarpSize;
  Spread spread(extremes, hand.count, bin_count);
  uint32_t slots[kThreadItems] = {};  // the bin, and above it the turn within the bin
  hand.for_all([&](int i) { slots[i] = uint32_t(spread(keys[i], hand.place(i)) >> 32); });
  auto take_turns = [&] {
    uint32_t all_slots = 0;
    hand.for_padding([&](int i) { slots[i] = bin_count + lane_index(); });
    hand.for_all([&](int i) { all_slots |= slots[i] += atomicAdd(memory.bins + slots[i], 1) << 16; });
    bool is_crowded = __syncthreads_or(all_slots >= kCrowdedBin << 16);
    scan_counters<kBinsEach>(memory.bins, memory.sums->counts);
    return is_crowded;
  };
  auto fill_tile = [&] {
    Hand filler(hand.count);
    uint32_t places[kThreadItems] = {};
    filler.for_all([&](int i) { places[i] = memory.bins[slots[i] & 0xffff] + (slots[i] >> 16); });
    filler.for_all([&](int i) { memory.tile.put(places[i], Item::of(keys[i], filler.place(i))); });
    __syncthreads();
  };
  hand.for_padding([&](int i) { keys[i] = kLargestKey; });
  if (take_turns() && !has_bin_for_each_key) {
    // Up to a few keys to a bin, their values and places spread them well enough.
    bool has_ties =
        kCarries && extremes.high - extremes.low > 3 * bin_count && __syncthreads_or(holds_ties(hand, keys));
    if (has_ties) fill_tile();
    Hand again(hand.count);
    auto spread_within_bins = [&](auto fraction_of) {
      again.for_all([&](int i) {
        const uint32_t* bin = memory.bins + min(slots[i] & 0xffff, bin_count - 1);
        uint32_t size = bin[1] - bin[0];
        slots[i] = __umulhi((bin[0] + __umulhi(fraction_of(i, bin[0], size), size)) * spread.place_step, bin_count);
      });
    };
    auto by_value = [&](int i, uint32_t, uint32_t) { return uint32_t(spread(keys[i], again.place(i))); };
    // Where one key fills most of a bin, its items spread by place.
    auto by_value_or_place = [&](int i, uint32_t first, uint32_t size) {
      auto probe = [&](int sixths) { return memory.tile.get(first + size * sixths / 6).key(); };
      Key common = probe(3);
      bool is_tie = size >= kCrowdedBin / 2 & common == probe(1) & common == probe(5);
      return !is_tie             ? by_value(i, first, size)
             : keys[i] == common ? again.place(i) * spread.place_step
             : keys[i] < common  ? 0
                                 : ~0u;
    };
    has_ties ? spread_within_bins(by_value_or_place) : spread_within_bins(by_value);
    __syncthreads();
    clear_counters<kBinsEach>(memory.bins);
    __syncthreads();
    take_turns();
  }
  fill_tile();
  return has_bin_for_each_key;
}

// Ends with a barrier.
__device__ inline void sort_nearly_sorted(ItemTile tile, int count) {
  constexpr int kHalf = kThreadItems / 2;
  int first = threadIdx.x * kThreadItems, middle = first + kHalf, next = first + kThreadItems;
  ThreadItems items = {};
#pragma unroll 1
  for (int repairs = 0;; repairs++) {
    if (Hand(count).is_active()) {
      tile.get_run<kThreadItems>(first, items);
      sort_in_thread(items);
    }
    if (repairs == kMostRepairs) break;
    if (first < count) tile.put_run<kHalf>(first, items);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kHalf; i++) items[i] = items[kHalf + i];
    if (next < count) {
      tile.get_run<kHalf>(next, items + kHalf);
      merge_runs<kHalf>(items);
      tile.put_run<kHalf>(next, items + kHalf);
    }
    if (first < count) tile.put_run<kHalf>(middle, items);
    __syncthreads();
    if (!__syncthreads_or(middle < count && items[0] < tile.get(middle - 1))) return;
  }
  merge_threads<true>(items, count, tile);
  if (Hand(count).is_active()) tile.put_run<kThreadItems>(first, items);
  __syncthreads();
}

template <class Stride>
struct Stretch {
  int64_t first_key, first;  // the source's keys may lie otherwise than all else
  Stride key_stride, stride;
  int count;
  Cargo first_position;  // for a source that lacks them
};

// `from` and `to` may be the same memory. The caller needs a barrier before it uses `shared` for anything else.
template <class Stride>
__device__ void sort_in_block(const Order& order, const Arrays& from, const Arrays& to, const Stretch<Stride>& stretch,
                              void* shared) {
  BlockSortMemory memory(shared);
  const Bits* source = from.keys + stretch.first_key;
  Key keys[kThreadItems] = {};
  Hand reader(stretch.count);
  reader.load(source, keys, stretch.key_stride);
  reader.for_all([&](int i) { keys[i] = order.encode(keys[i]); });
  if (!spread_over_bins(reader, keys, memory)) sort_nearly_sorted(memory.tile, stretch.count);

  // Each thread writes from `lag` places before its own, so that warps write whole sectors. The first wrap to the end.
  Hand hand(stretch.count);
  int lag = stretch.stride == 1 && hand.count >= kWarpSize ? stretch.first % kWarpSize : 0;
  int second = hand.place(1) - lag, first = second - kWarpSize + (hand.first < lag ? hand.count : 0);
  Key sorted[kThreadItems] = {};
  uint32_t places[kThreadItems] = {};
  hand.for_all([&](int i) {
    Item item = i == 0 ? memory.tile.get(first) : memory.tile.get(second, i - 1);
    places[i] = item.place();
    sorted[i] = order.decode(item.key());
    if (order.is_shared(item.key()) && places[i] < hand.count) sorted[i] = source[places[i] * stretch.key_stride];
  });
  if (kCarries) __syncthreads();
  auto write = [&](auto* array, auto value_of) {
    using Target = std::remove_pointer_t<decltype(array)>;
    Target *of_first = array + stretch.first + first * stretch.stride,
           *of_second = array + stretch.first + second * stretch.stride;
    hand.for_items([&](int i) {
      *(i == 0 ? of_first : of_second + (i - 1) * kWarpSize * stretch.stride) = widen<Target>(value_of(i));
    });
  };
  Cargo* staged = reinterpret_cast<Cargo*>(memory.tile.words);
  Cargo moved[kThreadItems] = {};
  bool has_cargo = kCarriesPayload || (kCarriesPositions && from.cargo);
  const Cargo* cargo_source = from.narrow_cargo() + stretch.first;
  if (has_cargo && sizeof(Cargo) >= 4) {
    const Cargo* own = cargo_source + hand.first * stretch.stride;
    hand.for_items(
        [&](int i) { copy_async<sizeof(Cargo)>(staged + hand.place(i), own + i * kWarpSize * stretch.stride); });
  } else if (has_cargo) {  // copy_async would take the read-only path, and this kernel may have written the source
    hand.load(cargo_source, moved, stretch.stride);
    hand.for_all([&](int i) { staged[hand.place(i)] = moved[i]; });
  }
  if (to.has_keys()) to.with_keys([&](auto* array) { write(array, [&](int i) { return Bits(sorted[i]); }); });
  if constexpr (kCarries) {
    wait_for_copies();
    if (has_cargo) __syncthreads();
    if (has_cargo) {
      hand.for_all([&](int i) { moved[i] = staged[places[i]]; });
    } else {
      hand.for_all([&](int i) { moved[i] = stretch.first_position + places[i]; });
    }
    to.with_cargo([&](auto* cargo) { write(cargo, [&](int i) { return moved[i]; }); });
  }
}
