// A single-pass stream compaction. Each warp flags a contiguous range of candidates, the scan's decoupled look-back
// gives it the number that were kept before, and it lists its own in shared memory, so that its writes coalesce.
//
// The flags are read once. The last tile learns the total and pads the result. Blocks after it have no candidates: they
// learn the total in the same way, and share the padding. lookback.cuh says why no block deadlocks. Every result is
// written by one thread, from integer counts, so every run gives the same bits.
//
// A Job has:
//   keeps(at, may_be_first)    whether candidate `at` is kept; `at` is not 0 unless may_be_first
//   numbers_items()            whether it wants number(at, rank) for every candidate, with the rank of the last kept
//   one write(kept)                called by a whole warp, with a KeptInWarp pad(slot), finish(tally)   for each slot
//   after the kept ones, and once for the whole input
#pragma once

#include <gpuprims/device/clear.cuh>
#include <gpuprims/device/lookback.cuh>
#include <gpuprims/memory.cuh>

namespace gpuprims::compact {

struct Sizes {
  int64_t count, size;  // of the candidates, and of the result
  int64_t pads, padding_blocks;
};

struct Tally {
  struct State {
    int64_t kept, last;  // how many of a range of candidates are kept, and the position of the last of them
  };

  __device__ static State identity() { return {0, -1}; }
  __device__ static State combine(State earlier, State later) {
    return {earlier.kept + later.kept, max(earlier.last, later.last)};
  }
};

struct KeptInWarp {
  Tally::State before;     // of all earlier warps, so this one's first slot is before.kept
  int64_t first;           // candidate
  const uint16_t* places;  // of those that are kept, counted from `first`
  int count;

  __device__ int64_t position(int i) const { return first + places[i]; }
  __device__ int64_t previous_position(int i) const { return i ? position(i - 1) : before.last; }
  __device__ int within(int64_t size) const { return int(clamp(size - before.kept, 0, count)); }
};

// Calls store(i, load(i)) for each i below `count`, with several loads of each lane in flight.
template <int kBatch, class Load, class Store>
__device__ void copy_in_warp(int count, Load load, Store store) {
  for (int first = lane_index(); first < count; first += kBatch * kWarpSize) {
    decltype(load(0)) values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; i++) values[i] = load(min(first + i * kWarpSize, count - 1));
#pragma unroll
    for (int i = 0; i < kBatch; i++) {
      if (first + i * kWarpSize < count) store(first + i * kWarpSize, values[i]);
    }
  }
}

// From an int64 that repeats the bytes of one item.
template <class T>
__device__ T from_fill_bits(int64_t bits) {
  int64_t repeated[2] = {bits, bits};
  T value;
  memcpy(&value, repeated, sizeof(T));
  return value;
}

// Bit i says whether this lane's candidate in round i is kept.
template <int kRounds, class Job>
__device__ uint32_t read_flags(const Job& job, int64_t first, int64_t count) {
  uint32_t flags = 0;
  int64_t own = first + lane_index();
  if (first > 0 && first + kRounds * kWarpSize <= count) {
#pragma unroll
    for (int i = 0; i < kRounds; i++) flags |= uint32_t(job.keeps(own + i * kWarpSize, false)) << i;
  } else if (first < count) {
#pragma unroll 8
    for (int i = 0; i < kRounds; i++) {
      int64_t at = own + i * kWarpSize;
      flags |= uint32_t((at < count) & job.keeps(min(at, count - 1), true)) << i;
    }
  }
  return flags;
}

// Calls use(place in the warp, whether it is kept, how many before it are) for each of this lane's candidates.
template <int kRounds, class Use>
__device__ void rank_in_warp(uint32_t flags, Use use) {
  int earlier = 0;
#pragma unroll
  for (int i = 0; i < kRounds; i++) {
    bool is_kept = flags >> i & 1;
    uint32_t votes = __ballot_sync(kAllLanes, is_kept);
    use(i * kWarpSize + lane_index(), is_kept, earlier + __popc(votes & ((1u << lane_index()) - 1)));
    earlier += __popc(votes);
  }
}

template <int kThreads, int kBlocksPerSm, int kRounds, class Job>
__global__ __launch_bounds__(kThreads, kBlocksPerSm) void compact_tiles(Sizes sizes, LookbackTree<Tally> lookback,
                                                                        const __grid_constant__ Job job,
                                                                        int64_t* total) {
  constexpr int kWarps = kThreads / kWarpSize, kWarpItems = kRounds * kWarpSize;
  __shared__ uint16_t places[kWarps][kWarpItems];
  __shared__ Flagged<Tally> warp_totals[kWarps];
  int64_t first = (int64_t(blockIdx.x) * kWarps + warp_index()) * kWarpItems;
  uint32_t flags = read_flags<kRounds>(job, first, sizes.count);

  // Only a warp's last lane adds to the scan, so all its lanes get the tally of the earlier warps.
  int count = __reduce_add_sync(kAllLanes, __popc(flags));
  int last = __reduce_max_sync(kAllLanes, flags ? (31 - __clz(flags)) * kWarpSize + lane_index() : 0);
  Flagged<Tally> own = Flagged<Tally>::empty(), before_tile = own;
  if (count && lane_index() == kWarpSize - 1) own.state = {count, first + last};
  BlockScan<Tally> in_tile = scan_block<kThreads>(own, warp_totals);
  if (gridDim.x > 1) {
    wait_for_previous_kernel();
    before_tile = lookback.exclusive_prefix<kThreads, kWarpSize, 1>(blockIdx.x, 0, in_tile.total, warp_totals);
  }
  Tally::State before = before_tile.then(in_tile.before).state;

  if (job.numbers_items()) {
    int remaining = int(clamp(sizes.count - first, 0, kWarpItems));
    rank_in_warp<kRounds>(flags, [&](int place, bool is_kept, int earlier) {
      if (place < remaining) job.number(first + place, before.kept + (earlier + is_kept - 1));
    });
  }
  // The first candidate that is cut off still ends the last run that is not.
  if (count && sizes.size && before.kept <= sizes.size) {
    uint16_t* own_places = places[warp_index()];
    rank_in_warp<kRounds>(flags, [&](int place, bool is_kept, int earlier) {
      if (is_kept) own_places[earlier] = uint16_t(place);
    });
    __syncwarp();
    job.write(KeptInWarp{before, first, own_places, count});
  }

  int64_t padders = sizes.padding_blocks + 1, padder = blockIdx.x + padders - gridDim.x;
  if (padder < 0) return;
  Tally::State all = before_tile.then(in_tile.total).state;
  if (padder == 0 && threadIdx.x == 0) *total = all.kept, job.finish(all);
  if (!sizes.pads) return;
  for (int64_t slot = all.kept + padder * kThreads + threadIdx.x; slot < sizes.size; slot += padders * kThreads) {
    job.pad(slot);
  }
}

// The base of a Job that only writes what is kept.
struct PlainJob {
  __device__ bool numbers_items() const { return false; }
  __device__ void number(int64_t, int64_t) const {}
  __device__ void finish(const Tally::State&) const {}
};

template <int kThreads, int kBlocksPerSm, int kRounds, class Job>
Status launch_compaction(cudaStream_t stream, const Sizes& sizes, Scratch& scratch, const Job& job, int64_t* total) {
  constexpr int kRadixBits = 6;
  static_assert(kRounds <= 32 && kThreads >= 1 << kRadixBits);
  int64_t blocks = std::max<int64_t>(ceil_div(sizes.count, kThreads * kRounds), 1) + sizes.padding_blocks;
  LookbackTree<Tally> lookback{nullptr, int(blocks), kRadixBits, 0};
  int64_t slots = blocks > 1 ? lookback.slot_count() : 0;
  lookback.slots = scratch.take<LookbackSlot<Tally>>(slots);
  if (scratch.is_query) return scratch.size();
  if (slots) GPUPRIMS_TRY(clear(stream, lookback.slots, slots * LookbackSlot<Tally>::kWords));
  return launch<compact_tiles<kThreads, kBlocksPerSm, kRounds, Job>>({blocks, kThreads, 0, slots > 0}, stream, sizes,
                                                                     lookback, job, total);
}

// The type in which items are compared, since 16-bit floats and bools have no operators of their own.
template <class Item>
using Comparable =
    std::conditional_t<kIsNarrowFloat<Item>, float, std::conditional_t<std::is_same_v<Item, Bool>, bool, Item>>;

}  // namespace gpuprims::compact
