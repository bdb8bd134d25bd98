// Maps keys, in order, to digits that share them about evenly.
//
// A sample's range is cut into equal cells. A table gives each cell a span of digits in proportion to its samples, and
// keys interpolate within their cell. Where a few wide cells fit the sample as well, they serve instead: they average
// its noise, and their lookups never conflict. The sample's lowest and highest key never share a digit, so every split
// makes progress. The sample is drawn afresh each time, so no input can be built against it; it affects only the speed.
#pragma once

#include "block_sort.cuh"

constexpr int kCellBits = 11, kCells = 1 << kCellBits;
constexpr int kWideCellBits = 4, kCellsInWide = kCells >> kWideCellBits;
constexpr int kDigitLimit = 256;
constexpr int kSamplesPerDigit = 32, kLeastSamples = 1024;
constexpr int kSamplesTogether = 8;  // neighbours, which share a read

struct Splitter {
  Key low, high;  // keys beyond these count as them
  uint32_t down, multiplier, cell_bits, digits;
  bool is_exact;   // each key from low to high has a digit of its own
  bool has_stray;  // the count found a key beyond them

  __device__ bool is_final() const { return is_exact && !has_stray; }
  __device__ Key bounded(Key key) const { return min(max(key, low), high); }

  __device__ uint32_t fraction(Key key) const {
    return uint32_t((key - low) >> (sizeof(Key) == 8 ? down : 0)) * multiplier;
  }

  // A cell's entry is | span : 8.8 bits | first digit : 8.8 bits |. The low half adds less than one unit to the
  // product.
  __device__ uint32_t digit(Key key, const uint32_t* cells) const {
    uint32_t where = fraction(bounded(key)), entry = cells[where >> (32 - cell_bits)];
    return (__umulhi(where << cell_bits, entry) + (entry << 16)) >> 24;
  }
};

struct alignas(kVectorBytes) SplitterTable {
  Splitter splitter;
  alignas(kVectorBytes) uint32_t cells[kCells];
};

template <int kThreads>
struct SampleMemory {
  static constexpr int kCountersEach = ceil_div(kCells + 1, 4 * kThreads) * 4;
  alignas(kVectorBytes) uint32_t counters[kCountersEach * kThreads];
  BlockSortMemory::Sums sums;
};

__device__ inline uint32_t scramble(uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

// Whether the running sums of the cells stray from straight lines across wide cells by no more than chance. Of n
// samples, that is sqrt(n) / 2 at one standard deviation. Holds one barrier.
template <int kThreads>
__device__ bool are_wide_cells_enough(const uint32_t* sums) {
  bool fits = true;
  for (int cell = threadIdx.x; cell < kCells; cell += kThreads) {
    int first = cell & -kCellsInWide, samples = sums[first + kCellsInWide] - sums[first];
    int error = sums[cell] - sums[first] - samples * (cell - first) / kCellsInWide;
    fits &= error * error <= 5 * samples;
  }
  return __syncthreads_and(fits);
}

// Fits at most kMostDigits, and `digits` unless the range is so narrow that each key can have its own.
template <int kThreads, int kItems, int kMostDigits, int kMostSamples>
__device__ void fit_splitter(const Order& order, const Arrays& from, uint64_t begin, uint64_t count, uint32_t digits,
                             bool needs_two_splits, SampleMemory<kThreads>& memory, SplitterTable& table) {
  constexpr int kEach = SampleMemory<kThreads>::kCountersEach;
  uint32_t samples = min(max(digits * kSamplesPerDigit, kLeastSamples), min(kMostSamples, kThreads * kItems));
  uint32_t seed = shuffle_from(scramble(uint32_t(clock64())), 0), stratum = ~0u / ceil_div(samples, kSamplesTogether);
  HandOf<kItems> hand(samples);
  Key keys[kItems] = {};
  from.with_keys([&](auto* stored) {
    const auto* own = stored + begin + threadIdx.x % kSamplesTogether;
    hand.for_all([&](int i) {
      uint32_t site = min(hand.place(i), samples - 1) / kSamplesTogether;
      keys[i] =
          Key(own[__umul64hi((uint64_t(site) << 32 | scramble(seed + site)) * stratum, count - kSamplesTogether + 1)]);
    });
  });
  auto range = Extremes<Key>::of_none();
  hand.for_items([&](int i) { range.include(keys[i] = order.encode(keys[i])); });
  clear_counters<kEach>(memory.counters);
  // Blocks copy the whole table, unused cells included.
  for (int i = threadIdx.x; i < sizeof(table) / kVectorBytes; i += kThreads) reinterpret_cast<uint4*>(&table)[i] = {};
  range = range.in_block(memory.sums.extremes);

  constexpr Key kSpan = kMostDigits - 1;
  Key width = range.high - range.low, aligned = range.low & ~Key(kDigitLimit - 1), aligned_width = range.high - aligned;
  Splitter splitter;
  // With cargo, two splits by byte are cheaper than two even ones, which leave the leaves to sort.
  bool goes_by_byte = kCarries && needs_two_splits && width > kSpan && aligned_width < kDigitLimit * kDigitLimit;
  if (width <= kSpan || goes_by_byte) {
    // Spare digits go to both sides, for keys that the sample missed. But a wide sample within the range of one byte
    // may come of a split by byte, which leaves no others.
    Key span = goes_by_byte ? kDigitLimit * kDigitLimit - 1 : kSpan, low = aligned;
    if (goes_by_byte) {
      low -= min(low, (span - aligned_width) / 2 & ~Key(kDigitLimit - 1));
    } else if (!kCarries || width <= kSpan / 4 || aligned_width > kSpan) {
      low = range.low - min(range.low, (span - width) / 2);
    }
    low = min(low, kLargestKey - span);
    Key high = low + span;
    splitter = {low, high, 0, goes_by_byte ? 1u << 16 : 1u << 24, 8, kMostDigits, !goes_by_byte};
    for (uint32_t cell = threadIdx.x; cell < kDigitLimit; cell += kThreads) table.cells[cell] = cell << 8;
  } else {
    uint32_t down = excess_bits(width, 24);  // leaves the multiplier enough bits to reach the last cell
    splitter = {range.low, range.high, down, ~0u / uint32_t(width >> down), kCellBits, digits, false};
    hand.for_items([&](int i) { atomicAdd(memory.counters + (splitter.fraction(keys[i]) >> (32 - kCellBits)), 1); });
    __syncthreads();
    scan_counters<kEach>(memory.counters, memory.sums.counts);
    if (are_wide_cells_enough<kThreads>(memory.counters)) splitter.cell_bits = kWideCellBits;
    uint32_t scale = ((digits << 8) - 1 << 16) / samples,
             last_cell = splitter.fraction(range.high) >> (32 - splitter.cell_bits);
    auto knot = [&](int cell) { return memory.counters[cell << (kCellBits - splitter.cell_bits)] * scale >> 16; };
    for (int cell = threadIdx.x; cell < 1 << splitter.cell_bits; cell += kThreads) {
      uint32_t first = cell == last_cell ? max(knot(cell), 1u << 8) : knot(cell);
      table.cells[cell] = (knot(cell + 1) - first) << 16 | first;
    }
  }
  if (threadIdx.x == 0) table.splitter = splitter;
  __syncthreads();
}
