// A radix select by one block, whose size is a power of two. It brackets a range of ranks ever more closely, with one
// histogram of the source at each step, until few other entries lie in the bracket. Only counts are atomic.
#pragma once

#include <gpuprims/block/reduce.cuh>

#include "entries.cuh"

namespace gpuprims::select {

constexpr int kBinsPerThread = 8;

// The entries in [low, high], which have the ranks from `before` on.
template <class Entry>
struct Bracket {
  Entry low, high;
  uint32_t before, count;

  __device__ bool holds(Entry entry) const { return entry - low <= high - low; }
  __device__ bool has_rank(uint32_t rank) const { return rank - before < count; }
};

// The prefix that the source's entries within `prefix` have in common, as far as their keys go. All threads must call
// it.
template <class Source, class Entry>
__device__ Prefix<Entry> skip_equal_key_bits(const Source& source, Prefix<Entry> prefix, int used_position_bits) {
  using Key = KeyOf<Entry>;
  __shared__ MinMax<Key> warp_totals[kWarpSize];
  auto keys = MinMax<Key>::of_none();
  Entry low = prefix.low, mask = prefix.mask();
  source.for_each([&](Entry entry) {
    if ((entry ^ low) <= mask) keys.include(Key(entry >> kPositionBits));
  });
  keys = keys.in_block(warp_totals);
  Entry first = Entry(keys.low) << kPositionBits, last = Entry(keys.high) << kPositionBits;
  return keys.low == keys.high ? Prefix<Entry>{first, used_position_bits} : Prefix<Entry>::shared_by(first, last);
}

// An entry that at least `count` of the source's do not exceed, in one pass without atomics. Each warp finds its share
// of them among the least keys of its lanes, so unless the source is ordered or tied, few more lie below the bound. All
// threads must call it.
template <class Entry, class Source>
__device__ Entry bound_by_lane_minima(const Source& source, uint32_t count) {
  using Key = KeyOf<Entry>;
  __shared__ MinMax<Key> warp_totals[kWarpSize];
  Key own = ~Key(0), bound = 0;
  source.for_each([&](Entry entry) { own = min(own, Key(entry >> kPositionBits)); });
#pragma unroll 1
  for (uint32_t taken = 0; taken < count; taken += blockDim.x / kWarpSize) {
    bound = ~max_in_warp(~own);
    if (own == bound) own = ~Key(0);
  }
  return Entry(MinMax<Key>{bound, bound}.in_block(warp_totals).high) << kPositionBits | ~0u;
}

// `whole` holds all of the source. The result holds the ranks [first, last], and at most `limit` entries unless the
// source repeats some. `bins` is shared memory. All threads must call it, and may reuse `bins` at once.
template <class Source, class Entry>
__device__ Bracket<Entry> narrow(const Source& source, const Bracket<Entry>& whole, uint32_t first, uint32_t last,
                                 uint32_t limit, int used_position_bits, uint32_t* bins) {
  struct Bin {
    Prefix<Entry> prefix;
    uint32_t before, count;
  };
  __shared__ uint32_t warp_totals[kWarpSize];
  __shared__ uint3 found[2];  // the digit, the entries before it, and its own
  int digit_bits = 31 - __clz(blockDim.x * kBinsPerThread);

  // The bins of the first rank and of the last, which are the same or disjoint.
  Bin lower{Prefix<Entry>::shared_by(whole.low, whole.high), whole.before, whole.count}, upper = lower;
  while (upper.before + upper.count - lower.before > limit) {
    uint32_t too_low = lower.prefix.bits ? first - lower.before : 0;
    uint32_t too_high = upper.prefix.bits ? upper.before + upper.count - 1 - last : 0;
    if (!too_low && !too_high) break;
    Bin bin = too_low > too_high ? lower : upper;
    auto digits = bin.prefix.next(digit_bits);
    clear_counters<kBinsPerThread>(bins);
    __syncthreads();
    source.for_each([&](Entry entry) { digits.of(entry, [&](uint32_t digit) { atomicAdd(bins + digit, 1); }); });
    __syncthreads();

    auto own = load_vector<kBinsPerThread>(bins + threadIdx.x * kBinsPerThread);
    uint32_t total = 0;
#pragma unroll
    for (int i = 0; i < kBinsPerThread; i++) total += own[i];
    uint32_t before = bin.before + exclusive_sum_in_block(total, warp_totals);
    if (first - before < total || last - before < total) {
#pragma unroll
      for (int i = 0; i < kBinsPerThread; before += own[i++]) {
        if (first - before < own[i]) found[0] = {threadIdx.x * kBinsPerThread + i, before, own[i]};
        if (last - before < own[i]) found[1] = {threadIdx.x * kBinsPerThread + i, before, own[i]};
      }
    }
    __syncthreads();
    if (first - bin.before < bin.count) lower = {digits.with(found[0].x, used_position_bits), found[0].y, found[0].z};
    if (last - bin.before < bin.count) upper = {digits.with(found[1].x, used_position_bits), found[1].y, found[1].z};
    // Where a digit told no entries apart, as of ties or small integers, the next ones are unlikely to.
    if (lower.before == bin.before && lower.count == bin.count && upper.before == bin.before &&
        lower.prefix.bits > kPositionBits)
      upper.prefix = lower.prefix = skip_equal_key_bits(source, lower.prefix, used_position_bits);
  }
  return {lower.prefix.low, upper.prefix.high(), lower.before, upper.before + upper.count - lower.before};
}

}  // namespace gpuprims::select
