// Maps keys, in order, to digits that share them about evenly.
//
// A sample's range is cut into equal cells. A table gives each cell a span of digits in proportion to its samples, and
// keys interpolate within their cell. The sample's lowest and highest key never share a digit, so every split makes
// progress. The sample is drawn afresh each time, so no input can be built against it; it affects only the speed.
#pragma once

#include "block_sort.cuh"

constexpr int kCellBits = 11, kCells = 1 << kCellBits;
constexpr int kDigitLimit = 256;
constexpr int kSamplesPerDigit = 48, kLeastSamples = 1024;

struct Splitter {
  Key low, high;  // keys beyond these count as them
  uint32_t down, multiplier, digits;
  bool is_exact;  // each key from low to high has a digit of its own

  __device__ uint32_t fraction(Key key) const {
    return uint32_t((key - low) >> (sizeof(Key) == 8 ? down : 0)) * multiplier;
  }

  // A cell's entry is | span : 8.8 bits | first digit : 8.8 bits |. The low half adds less than one unit to the
  // product.
  __device__ uint32_t digit(Key key, const uint32_t* cells) const {
    uint32_t where = fraction(min(max(key, low), high)), cell;
    asm("shr.u32 %0, %1, %2;" : "=r"(cell) : "r"(where), "n"(32 - kCellBits));  // or it becomes a shift and a mask
    return (__umulhi(where << kCellBits, cells[cell]) + (cells[cell] << 16)) >> 24;
  }
};

struct alignas(kVectorBytes) SplitterTable {
  uint32_t cells[kCells];
  Splitter splitter;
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

// Fits at most kMostDigits, and `digits` unless the range is so narrow that each key can have its own.
template <int kThreads, int kMostDigits, int kMostSamples>
__device__ void fit_splitter(const Order& order, const Bits* bits, uint64_t count, uint32_t digits,
                             SampleMemory<kThreads>& memory, SplitterTable& table) {
  constexpr int kEach = SampleMemory<kThreads>::kCountersEach;
  uint32_t samples = min(max(digits * kSamplesPerDigit, kLeastSamples), min(kMostSamples, kThreads * kThreadItems));
  uint32_t seed = scramble(uint32_t(clock64())), stratum = ~0u / samples;
  Hand hand(samples);
  Key keys[kThreadItems] = {};
  hand.for_all([&](int i) {
    uint32_t sample = min(hand.place(i), samples - 1);
    keys[i] = bits[__umul64hi((uint64_t(sample) << 32 | scramble(seed + sample)) * stratum, count)];
  });
  auto range = Extremes<Key>::of_none();
  hand.for_items([&](int i) { range.include(keys[i] = order.encode(keys[i])); });
  clear_counters<kEach>(memory.counters);
  range = range.in_block(memory.sums.extremes);

  constexpr Key kSpan = kMostDigits - 1;
  Key width = range.high - range.low;
  Splitter splitter;
  if (width <= kSpan) {
    // The spare digits go to both sides, for keys that the sample missed.
    Key low = min(range.low - min(range.low, (kSpan - width) / 2), kLargestKey - kSpan);
    splitter = {low, low + kSpan, 0, 1u << (32 - kCellBits), kMostDigits, true};
    for (uint32_t cell = threadIdx.x; cell < kCells; cell += kThreads) table.cells[cell] = cell % kDigitLimit << 8;
  } else {
    uint32_t down = excess_bits(width);
    splitter = {range.low, range.high, down, ~0u / uint32_t(width >> down), digits, false};
    hand.for_items([&](int i) { atomicAdd(memory.counters + (splitter.fraction(keys[i]) >> (32 - kCellBits)), 1); });
    __syncthreads();
    scan_counters<kEach>(memory.counters, memory.sums.counts);
    uint32_t scale = ((digits << 8) - 1 << 16) / samples;
    for (int cell = threadIdx.x; cell < kCells; cell += kThreads) {
      uint32_t first = memory.counters[cell] * scale >> 16, end = memory.counters[cell + 1] * scale >> 16;
      if (cell == splitter.fraction(range.high) >> (32 - kCellBits)) first = max(first, 1u << 8);
      table.cells[cell] = (end - first) << 16 | first;
    }
  }
  if (threadIdx.x == 0) table.splitter = splitter;
  __syncthreads();
}
