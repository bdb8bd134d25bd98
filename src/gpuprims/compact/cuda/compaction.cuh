// A single-pass stream compaction. Each warp flags a contiguous range of candidates, the scan's decoupled look-back
// gives it the number that were kept before, and it lists its own in shared memory, so that its writes coalesce.
//
// The flags are read once. The last tile learns the total and pads the result. Blocks after it have no candidates: they
// learn the total in the same way, and share the padding. lookback.cuh says why no block deadlocks. Every result is
// written by one thread, from integer counts, so every run gives the same bits.
//
// A Job has:
// - keeps(at, may_be_first): whether candidate `at` is kept; `at` is not 0 unless may_be_first.
// - flag_bytes(): the candidates as bytes that are kept unless they are zero, or null if they are not such.
// - numbers_items(): whether each candidate gets number(target_of(at), the rank of the last kept one up to it).
// - write(kept), which a whole warp calls with a KeptInWarp.
// - pad(slot) for each slot after the kept ones, and finish(tally) once.
#pragma once

#include <gpuprims/device/clear.cuh>
#include <gpuprims/device/lookback.cuh>
#include <gpuprims/memory.cuh>
#include <gpuprims/warp/reduce.cuh>

namespace gpuprims::compact {

struct Sizes {
  int64_t count, size;  // of the candidates, and of the result
  int64_t pads, padding_blocks;
  int64_t steps;  // in each of which a warp takes a word of flags for each lane; long tiles share one look-back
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

using TallySlot = LookbackSlot<Tally, true>;  // one word for each field, less its lowest two bits
using TallyTree = LookbackTree<Tally, TallySlot>;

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

// A bit for each of 32 aligned bytes, which is set unless the byte is zero.
__device__ inline uint32_t pack_flag_bytes(const uint8_t* bytes) {
  auto words = load_vector<8>(reinterpret_cast<const uint32_t*>(bytes));
  uint32_t flags = 0;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    uint32_t top_bits = ((words[i] & 0x7f7f7f7f) + 0x7f7f7f7f | words[i]) & 0x80808080;
    flags |= top_bits * 0x00204081 >> 28 << 4 * i;  // the product gathers them at its top
  }
  return flags;
}

// Lane i gets the flags of the 32 candidates from first + 32 * i on, for i below kRounds. All lanes must call it.
template <int kRounds, class Job>
__device__ uint32_t read_flags(const Job& job, int64_t first, int64_t count) {
  if (first >= count) return 0;
  bool is_full = first + kRounds * kWarpSize <= count;
  const uint8_t* bytes = job.flag_bytes();
  if (kRounds == kWarpSize && is_full && bytes && is_aligned(bytes)) {
    return pack_flag_bytes(bytes + first + kWarpSize * lane_index());
  }
  uint32_t striped = 0, flags = 0;
  int64_t own = first + lane_index();
  if (first > 0 && is_full) {
#pragma unroll
    for (int i = 0; i < kRounds; i++) striped |= uint32_t(job.keeps(own + i * kWarpSize, false)) << i;
  } else {
#pragma unroll 8
    for (int i = 0; i < kRounds; i++) {
      int64_t at = own + i * kWarpSize;
      striped |= uint32_t((at < count) & job.keeps(min(at, count - 1), true)) << i;
    }
  }
#pragma unroll
  for (int i = 0; i < kRounds; i++) {
    uint32_t votes = __ballot_sync(kAllLanes, striped >> i & 1);
    if (lane_index() == i) flags = votes;
  }
  return flags;
}

// `kept` candidates come before `first`. All lanes must call it.
template <int kRounds, class Job>
__device__ void number_candidates(const Job& job, uint32_t flags, int64_t first, int64_t count, int64_t kept) {
  constexpr int kBatch = 4;  // loads in flight
  static_assert(kRounds % kBatch == 0);
  int rank = -1;
#pragma unroll 1
  for (int round = 0; round < kRounds; round += kBatch) {
    int64_t own = first + round * kWarpSize + lane_index(), targets[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; i++) targets[i] = job.target_of(min(own + i * kWarpSize, count - 1));
#pragma unroll
    for (int i = 0; i < kBatch; i++) {
      uint32_t votes = shuffle_from(flags, round + i);
      if (own + i * kWarpSize < count) job.number(targets[i], kept + (rank + __popc(votes << (31 - lane_index()))));
      rank += __popc(votes);
    }
  }
}

// The tally of a warp's flags. All lanes must call it.
__device__ inline Tally::State tally_in_warp(uint32_t flags, int64_t first) {
  int count = __reduce_add_sync(kAllLanes, __popc(flags));
  int last = __reduce_max_sync(kAllLanes, flags ? kWarpSize * lane_index() + 31 - __clz(flags) : 0);
  return {count, count ? first + last : -1};
}

template <int kThreads, int kBlocksPerSm, int kRounds, class Job>
__global__ __launch_bounds__(kThreads, kBlocksPerSm) void compact_tiles(Sizes sizes, TallyTree lookback,
                                                                        const __grid_constant__ Job job,
                                                                        int64_t* total) {
  constexpr int kWarps = kThreads / kWarpSize, kStepItems = kRounds * kWarpSize;
  extern __shared__ uint32_t flags_of_steps[];
  __shared__ uint16_t places[kWarps][kStepItems];
  __shared__ Flagged<Tally> warp_totals[kWarps];
  int steps = int(sizes.steps);
  int64_t start = (int64_t(blockIdx.x) * kWarps + warp_index()) * steps * kStepItems;
  Flagged<Tally> own = Flagged<Tally>::empty(), before_tile = own;
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    uint32_t flags = read_flags<kRounds>(job, start + step * kStepItems, sizes.count);
    flags_of_steps[step * kThreads + threadIdx.x] = flags;
    own.state = Tally::combine(own.state, tally_in_warp(flags, start + step * kStepItems));
  }

  // Only a warp's last lane adds to the scan, so all its lanes get the tally of the earlier warps.
  BlockScan<Tally> in_tile =
      scan_block<kThreads>(lane_index() == kWarpSize - 1 ? own : Flagged<Tally>::empty(), warp_totals);
  if (gridDim.x > 1) {
    wait_for_previous_kernel();
    Flagged<Tally> scaled{{in_tile.total.state.kept * 4, in_tile.total.state.last * 4}, false};
    scaled = lookback.exclusive_prefix<kThreads, kWarpSize, 1>(blockIdx.x, 0, scaled, warp_totals);
    before_tile.state = {scaled.state.kept >> 2, scaled.state.last >> 2};
  }
  Tally::State before = before_tile.then(in_tile.before).state;

#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    int64_t first = start + step * kStepItems;
    uint32_t flags = flags_of_steps[step * kThreads + threadIdx.x];
    if (job.numbers_items() && first < sizes.count)
      number_candidates<kRounds>(job, flags, first, sizes.count, before.kept);
    Tally::State in_step = tally_in_warp(flags, first);
    // The first candidate that is cut off still ends the last run that is not.
    if (in_step.kept && sizes.size && before.kept <= sizes.size) {
      uint16_t* listed = places[warp_index()] + inclusive_sum_in_warp(__popc(flags)) - __popc(flags);
      for (; flags; flags &= flags - 1) *listed++ = uint16_t(kWarpSize * lane_index() + __ffs(flags) - 1);
      __syncwarp();
      job.write(KeptInWarp{before, first, places[warp_index()], int(in_step.kept)});
      __syncwarp();
    }
    before = Tally::combine(before, in_step);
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
  __device__ int64_t target_of(int64_t at) const { return at; }
  __device__ void number(int64_t, int64_t) const {}
  __device__ void finish(const Tally::State&) const {}
};

template <int kThreads, int kBlocksPerSm, int kRounds, class Job>
Status launch_compaction(cudaStream_t stream, const Sizes& sizes, Scratch& scratch, const Job& job, int64_t* total) {
  constexpr int kRadixBits = 6;
  static_assert(kRounds <= 32 && kThreads >= 1 << kRadixBits);
  int64_t blocks = std::max<int64_t>(ceil_div(sizes.count, sizes.steps * kThreads * kRounds), 1) + sizes.padding_blocks;
  TallyTree lookback{nullptr, int(blocks), kRadixBits, 0};
  int64_t slots = blocks > 1 ? lookback.slot_count() : 0;
  lookback.slots = scratch.take<TallySlot>(slots);
  if (scratch.is_query) return scratch.size();
  if (slots) GPUPRIMS_TRY(clear(stream, lookback.slots, slots * TallySlot::kWords));
  Grid grid{blocks, kThreads, int(sizes.steps * kThreads * sizeof(uint32_t)), slots > 0};
  return launch<compact_tiles<kThreads, kBlocksPerSm, kRounds, Job>>(grid, stream, sizes, lookback, job, total);
}

// The type in which items are compared, since 16-bit floats and bools have no operators of their own.
template <class Item>
using Comparable =
    std::conditional_t<kIsNarrowFloat<Item>, float, std::conditional_t<std::is_same_v<Item, Bool>, bool, Item>>;

}  // namespace gpuprims::compact
