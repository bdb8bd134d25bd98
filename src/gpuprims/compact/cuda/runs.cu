// A run-length encoding: the stream compaction of compaction.cuh, keeping each item that differs from the one before.
//
// It reads the input once, and the heads of runs again, mostly from the cache. The look-back also carries the position
// of the last head, so each head writes the length of the run that it ends, and no second pass is needed.
#include <gpuprims/offsets.cuh>

#include "compaction.cuh"

using namespace gpuprims;
using namespace gpuprims::compact;
PARAMETERS

// The order, the inverse, the counts and the first positions may each be null.
struct Heads {
  int64_t count, size, fill;
  const Item* items;
  Offsets order;
  Item* values;
  int64_t *inverse, *counts, *first;

  __device__ int64_t target_of(int64_t at) const { return order.data ? order.raw(at) : at; }

  __device__ bool keeps(int64_t at, bool may_be_first) const {
    bool is_first = may_be_first && at == 0;
    return is_first | (convert<Comparable<Item>>(items[at]) != convert<Comparable<Item>>(items[at - !is_first]));
  }

  __device__ const uint8_t* flag_bytes() const { return nullptr; }
  __device__ bool numbers_items() const { return inverse; }

  __device__ void number(int64_t position, int64_t rank) const {
    if (uint64_t(position) < uint64_t(count)) inverse[position] = rank;
  }

  __device__ void write(const KeptInWarp& kept) const {
    constexpr int kBatch = 4;
    int64_t slot = kept.before.kept;
    copy_in_warp<kBatch>(
        kept.within(size), [&](int i) { return items[kept.position(i)]; },
        [&](int i, Item value) { values[slot + i] = value; });
    if (first) {
      copy_in_warp<kBatch>(
          kept.within(size), [&](int i) { return target_of(kept.position(i)); },
          [&](int i, int64_t position) { first[slot + i] = position; });
    }
    for (int i = lane_index(), ends = counts ? kept.within(size + 1) : 0; i < ends; i += kWarpSize) {
      if (slot + i > 0) counts[slot + i - 1] = kept.position(i) - kept.previous_position(i);
    }
  }

  __device__ void finish(const Tally::State& all) const {
    if (counts && all.kept > 0 && all.kept <= size) counts[all.kept - 1] = count - all.last;
  }

  __device__ void pad(int64_t slot) const {
    values[slot] = from_fill_bits<Item>(fill);
    if (counts) counts[slot] = 0;
    if (first) first[slot] = -1;
  }
};

Status run(cudaStream_t stream, const Sizes& sizes, int64_t order_is_wide, Scratch scratch, const Item* items,
           const void* order, int64_t fill, Item* values, int64_t* inverse, int64_t* counts, int64_t* first,
           int64_t* total) {
  Heads job{sizes.count, sizes.size, fill,   items, {order, sizes.count, order_is_wide != 0, sizes.count},
            values,      inverse,    counts, first};
  return launch_compaction<kThreads, kBlocksPerSm, kRounds>(stream, sizes, scratch, job, total);
}
