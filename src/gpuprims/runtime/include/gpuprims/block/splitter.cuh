// The splitters of a sample sort, as a piecewise linear estimate of the keys' cumulative distribution function. It maps
// keys, in order, to digits that each get about as many, with one table lookup in place of a search.
//
// The sample's range is cut into equal cells. The table gives each cell a span of digits in proportion to its samples,
// and keys interpolate within their cell. Where a few coarse cells fit the sample as well, they serve instead: they
// average out its noise, and their lookups have no bank conflicts. The sample's lowest and highest key never get the
// same digit, so every partition makes progress.
//
// Packed fields, sparse bits and nested clusters crowd into a few cells. So the fit is tried on its own sample, and if
// it leaves digits too full, the sample is sorted and its quantiles are searched instead, as in a super scalar sample
// sort. That divides any keys evenly, and gives a frequent key a digit of its own.
//
// The sample is seeded by the clock, so that no input can be built against it. Results must not depend on the digits.
#pragma once

#include <gpuprims/block/sort.cuh>

namespace gpuprims {

constexpr int kMaxSplitterDigits = 256;

template <class Key>
struct Splitter {
  Key low, high;  // keys beyond these are clamped to them
  uint32_t down, multiplier, cell_bits, digits;
  uint32_t levels;   // of the search tree, or 0 if there is none
  bool is_linear;    // the digits are equal ranges, as in a radix sort, and need no table
  bool is_exact;     // each key from low to high has a digit of its own
  bool has_outlier;  // for the caller to set if it meets a key beyond them

  // Whether a partition by digit sorts the keys completely.
  __device__ bool is_final() const { return is_exact && !has_outlier; }

  __device__ Key clamped(Key key) const { return min(max(key, low), high); }

  // Of the way from low to high, in 32 bits.
  __device__ uint32_t fraction(Key key) const {
    return uint32_t((key - low) >> (sizeof(Key) == 8 ? down : 0)) * multiplier;
  }

  __device__ uint32_t linear_digit(Key key) const { return fraction(clamped(key)) >> 24; }

  // A cell's entry is | span of digits : 8.8 bits | first digit : 8.8 bits |. The multiplication need not mask the low
  // half, which adds less than one to the product.
  __device__ uint32_t digit(Key key, const uint32_t* cells) const {
    uint32_t where = fraction(clamped(key)), entry = cells[where >> (32 - cell_bits)];
    return (__umulhi(where << cell_bits, entry) + (entry << 16)) >> 24;
  }
};

template <class Key>
struct alignas(kVectorBytes) SplitterTable {
  static constexpr int kCellBits = 11, kCells = 1 << kCellBits;

  Splitter<Key> splitter;
  union alignas(kVectorBytes) {
    uint32_t cells[kCells];
    Key tree[kMaxSplitterDigits];  // in Eytzinger order from 1; a key's digit is the number of these below it
  };

  // `own` is a copy of the splitter in registers. With kIsLinear, it is known to be linear.
  template <bool kIsLinear, int kItems, class KeyOf>
  __device__ void find_digits(const Splitter<Key>& own, const WarpStripedTile<kItems>& tile, KeyOf key_of,
                              uint32_t (&digits)[kItems]) const {
    if (kIsLinear || own.is_linear) return tile.for_all([&](int i) { digits[i] = own.linear_digit(key_of(i)); });
    if (!own.levels) return tile.for_all([&](int i) { digits[i] = own.digit(key_of(i), cells); });
    if (!tile.is_active()) return;
    constexpr int kAtOnce = 4;  // searches that hide each other's latency, in few registers
#pragma unroll
    for (int first = 0; first < kItems; first += kAtOnce) {
      Key keys[kAtOnce];
      uint32_t* nodes = digits + first;
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) keys[i] = key_of(first + i), nodes[i] = 1;
#pragma unroll 1
      for (uint32_t level = 0; level < own.levels; level++) {
#pragma unroll
        for (int i = 0; i < kAtOnce; i++) nodes[i] = 2 * nodes[i] + (tree[nodes[i]] < keys[i]);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) nodes[i] -= 1 << own.levels;
    }
  }
};

// What a partition should achieve.
struct SplitterGoal {
  uint32_t digits, searched_digits;  // quantiles are noisier than a fit, so a search may need more
  bool needs_two_levels;
  float max_share;   // of the keys in one digit, beyond which they need a further round
  float max_excess;  // the share of all keys that may lie beyond that, before a search repays its cost
};

// One block draws up to kItems samples for each thread, and fits a table of at most kMaxDigits to them.
template <class Traits, int kThreads, int kItems, int kMaxDigits, int kMaxSamples>
struct SplitterFit {
  using Key = typename Traits::Key;
  using Order = typename Traits::Order;
  using Table = SplitterTable<Key>;
  static_assert(kMaxDigits <= kMaxSplitterDigits);

  static constexpr int kCountersPerThread = ceil_div(Table::kCells + 1, 4 * kThreads) * 4;

  static constexpr int kSampleRoom = std::min(kMaxSamples, kThreads* kItems);

  static_assert(kSampleRoom <= kThreads * kSortItemsPerThread);

  using Sample = SortItem<Key, sizeof(Key), false>;
  static constexpr int kSortedBytes =
      SharedItems<Sample>::bytes(ceil_div(kSampleRoom, kSortItemsPerWarp) * kSortItemsPerWarp);

  union Storage {
    struct {
      alignas(kVectorBytes) uint32_t counters[kCountersPerThread * kThreads];
      WarpPartials<Key> partials;
      uint32_t digit_samples[kMaxSplitterDigits], excess;
      Key likely_ties[kMaxSplitterDigits];
    };
    uint32_t sorted[kSortedBytes / sizeof(uint32_t)];
  };

  // Fits the goal's digits to the keys in [begin, begin + count), unless their range is so narrow that each can have
  // its own. All threads must call it. Ends with __syncthreads().
  __device__ static void fit(const Order& order, const typename Traits::Arrays& from, uint64_t begin, uint64_t count,
                             const SplitterGoal& goal, Storage& storage, Table& table) {
    uint32_t digits = goal.digits;
    // Stratified sampling: one cluster of neighbouring keys from each equal part of the range.
    uint32_t samples = min(max(digits * kSamplesPerDigit, kMinSamples), uint32_t(kSampleRoom));
    uint32_t seed = shuffle_from(hash(uint32_t(clock64())), 0), stratum = ~0u / ceil_div(samples, kClusterSize);
    WarpStripedTile<kItems> tile(samples);
    Key keys[kItems] = {};
    from.with_keys([&](auto* stored) {
      const auto* own = stored + begin + threadIdx.x % kClusterSize;
      tile.for_all([&](int i) {
        uint32_t cluster = min(tile.place(i), samples - 1) / kClusterSize;
        keys[i] =
            Key(own[__umul64hi((uint64_t(cluster) << 32 | hash(seed + cluster)) * stratum, count - kClusterSize + 1)]);
      });
    });
    auto range = MinMax<Key>::of_none();
    tile.for_items([&](int i) { range.include(keys[i] = order.encode(keys[i])); });
    clear_counters<kCountersPerThread>(storage.counters);
    // Blocks copy the whole table, unused cells included.
    for (int i = threadIdx.x; i < sizeof(table) / kVectorBytes; i += kThreads) reinterpret_cast<uint4*>(&table)[i] = {};
    range = range.in_block(storage.partials.extremes);

    constexpr Key kSpan = kMaxDigits - 1;
    Key width = range.high - range.low, aligned = range.low & ~Key(kRadix - 1), aligned_width = range.high - aligned;
    Splitter<Key> splitter;
    // With values, two radix passes are cheaper than two even partitions, which leave buckets that must still be
    // sorted.
    bool is_radix_pass =
        Traits::kHasValues && goal.needs_two_levels && width > kSpan && aligned_width < kRadix * kRadix;
    if (width <= kSpan || is_radix_pass) {
      // Spare digits go to both sides, for keys that the sample missed. But a wide sample within the range of one byte
      // may come from an earlier radix pass, which leaves no other keys.
      Key span = is_radix_pass ? kRadix * kRadix - 1 : kSpan, low = aligned;
      if (is_radix_pass) {
        low -= min(low, (span - aligned_width) / 2 & ~Key(kRadix - 1));
      } else if (!Traits::kHasValues || width <= kSpan / 4 || aligned_width > kSpan) {
        low = range.low - min(range.low, (span - width) / 2);
      }
      low = min(low, Order::kMaxKey - span);
      Key high = low + span;
      splitter = {low, high, 0, is_radix_pass ? 1u << 16 : 1u << 24, 0, kMaxDigits, 0, true, !is_radix_pass};
    } else {
      uint32_t down = excess_bits(width, 24);  // leaves the multiplier enough bits to reach the last cell
      splitter = {range.low, range.high, down, ~0u / uint32_t(width >> down), kCellBits, digits, 0, false, false};
      tile.for_items([&](int i) { atomicAdd(storage.counters + (splitter.fraction(keys[i]) >> (32 - kCellBits)), 1); });
      __syncthreads();
      scan_counters<kCountersPerThread>(storage.counters, storage.partials.counts);
      if (are_coarse_cells_enough(storage.counters)) splitter.cell_bits = kCoarseCellBits;
      uint32_t scale = ((digits << 8) - 1 << 16) / samples,
               last_cell = splitter.fraction(range.high) >> (32 - splitter.cell_bits);
      auto knot = [&](int cell) { return storage.counters[cell << (kCellBits - splitter.cell_bits)] * scale >> 16; };
      // A digit has its share of the samples, and at most those of two more cells.
      float spare_samples = (goal.max_share - 1.0f / digits) * samples;
      bool may_overflow = false;
      for (int cell = threadIdx.x; cell < 1 << splitter.cell_bits; cell += kThreads) {
        may_overflow |= 2 * (storage.counters[cell + 1] - storage.counters[cell]) > spare_samples;
        uint32_t first = cell == last_cell ? max(knot(cell), 1u << 8) : knot(cell);
        table.cells[cell] = (knot(cell + 1) - first) << 16 | first;
      }
      if (splitter.cell_bits == kCellBits && __syncthreads_or(may_overflow) &&
          is_fit_poor(tile, keys, splitter, goal, storage, table)) {
        SharedItems<Sample> sorted{storage.sorted};
        tile.for_items([&](int i) { sorted.put(tile.place(i), Sample::of(keys[i], 0)); });
        splitter.digits = goal.searched_digits, splitter.levels = 32 - __clz(splitter.digits - 1);
        plant_tree(sorted, samples, splitter.digits, splitter.levels, table.tree);
      }
    }
    if (threadIdx.x == 0) table.splitter = splitter;
    __syncthreads();
  }

 private:
  static constexpr int kRadix = kMaxSplitterDigits;
  static constexpr int kCellBits = Table::kCellBits, kCells = Table::kCells;
  static constexpr int kCoarseCellBits = 4, kCellsPerCoarse = kCells >> kCoarseCellBits;
  static constexpr int kSamplesPerDigit = 32, kMinSamples = 1024;
  static constexpr int kClusterSize = 8;  // neighbouring samples, which cost one read

  // MurmurHash3's finaliser.
  __device__ static uint32_t hash(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
  }

  // Whether too many samples overflow their digits. No splitter can divide equal keys, so those that equal the sample
  // which overflowed first are not counted. Ends with __syncthreads().
  __device__ static bool is_fit_poor(const WarpStripedTile<kItems>& tile, const Key (&keys)[kItems],
                                     const Splitter<Key>& splitter, const SplitterGoal& goal, Storage& storage,
                                     const Table& table) {
    for (int digit = threadIdx.x; digit < kMaxSplitterDigits; digit += kThreads) storage.digit_samples[digit] = 0;
    if (threadIdx.x == 0) storage.excess = 0;
    __syncthreads();
    uint32_t limit = uint32_t(min(goal.max_share, 1.0f) * tile.count), overflowing = 0;
    tile.for_items([&](int i) {
      uint32_t digit = splitter.digit(keys[i], table.cells), rank = atomicAdd(storage.digit_samples + digit, 1);
      if (rank == limit) storage.likely_ties[digit] = keys[i];
      overflowing |= uint32_t(rank > limit) << i;
    });
    if (!__syncthreads_or(overflowing)) return false;
    tile.for_items([&](int i) {
      if (overflowing >> i & 1 && keys[i] != storage.likely_ties[splitter.digit(keys[i], table.cells)]) {
        atomicAdd(&storage.excess, 1);
      }
    });
    __syncthreads();
    return __syncthreads_or(storage.excess > goal.max_excess * tile.count);
  }

  // Sorts the samples, and writes their quantiles as a search tree. Starts with __syncthreads().
  __device__ static void plant_tree(SharedItems<Sample> sorted, uint32_t samples, uint32_t digits, uint32_t levels,
                                    Key* tree) {
    __syncthreads();
    ThreadRun<Sample> items = {};
    uint32_t first = threadIdx.x * kSortItemsPerThread;
    if (first < samples) {
      sorted.template get_run<kSortItemsPerThread>(first, items);
#pragma unroll
      for (int i = 0; i < kSortItemsPerThread; i++) {
        if (first + i >= samples) items[i] = Sample::of(Order::kMaxKey, 0);
      }
      sort_in_thread(items);
    }
    merge_runs_in_block(items, samples, sorted);
    // Of a run of equal quantiles, all but the last become the key below. The last digit then holds that key alone.
    auto quantile = [&](uint32_t number) { return sorted.get(number * samples / digits).key(); };
    for (uint32_t number = threadIdx.x + 1; number < 1 << levels; number += kThreads) {
      Key key = number < digits ? quantile(number) : Order::kMaxKey;
      tree[(number + (1 << levels)) >> __ffs(number)] =
          key - (key > 0 && number + 1 < digits && key == quantile(number + 1));
    }
  }

  // Whether the cells' prefix sums differ from a straight line across each coarse cell by no more than chance. For n
  // samples, one standard deviation is sqrt(n) / 2. Calls __syncthreads() once, so all threads must call it.
  __device__ static bool are_coarse_cells_enough(const uint32_t* sums) {
    bool fits = true;
    for (int cell = threadIdx.x; cell < kCells; cell += kThreads) {
      int first = cell & -kCellsPerCoarse, samples = sums[first + kCellsPerCoarse] - sums[first];
      int error = sums[cell] - sums[first] - samples * (cell - first) / kCellsPerCoarse;
      fits &= error * error <= 5 * samples;
    }
    return __syncthreads_and(fits);
  }
};

}  // namespace gpuprims
