// The constants, the kernel parameters and the scratch memory of sample_sort.cuh.
#pragma once

#include <gpuprims/block/partition.cuh>
#include <gpuprims/block/splitter.cuh>
#include <gpuprims/device/phases.cuh>

#include "work_queue.cuh"

namespace gpuprims::sort {

// kTileItemsPerThread is for the partition. kMaxLeafThreads is 0 if no leaves are deferred.
template <class Traits_, class Index_, int kThreads_, int kBlocksPerSm_, int kTileItemsPerThread_, int kDigits_,
          int kSectorItems, int kMaxSamples, int kMaxLeafThreads_>
struct SampleSortConfig {
  static constexpr int kThreads = kThreads_, kBlocksPerSm = kBlocksPerSm_, kTileItemsPerThread = kTileItemsPerThread_;
  static constexpr int kDigits = kDigits_, kMaxLeafThreads = kMaxLeafThreads_;
  static constexpr int kBlockItems = kThreads * kSortItemsPerThread;
  static_assert(kDigits == kMaxSplitterDigits);

  using Traits = Traits_;
  using Index = Index_;
  using BlockPartition = Partition<kThreads, kTileItemsPerThread, kDigits, kSectorItems, Traits::kHasValues, Index>;
  using Fit = SplitterFit<Traits, kThreads, kTileItemsPerThread, BlockPartition::kUsableDigits, kMaxSamples>;
};

struct SampleSortSizes {
  struct LeafLaunch {
    int64_t threads, blocks, max_leaves;  // all zero if no leaves are deferred
  };

  int64_t rows, length;
  int64_t row_gap;  // from the end of one row of the input keys to the start of the next, in Bits; it may be negative
  int64_t blocks;
  int64_t max_batch;   // the most buckets that one round partitions
  int64_t leaf_items;  // that a partition aims for
  LeafLaunch deferred[kLeafClasses];
  int64_t has_wide_positions;
};

// What one round takes from the work queue.
struct Round {
  uint32_t number, first_bucket, buckets, first_leaf, end_leaf;
  bool is_whole_input;  // no other bucket was ever queued
};

__host__ __device__ inline Round first_round_of_rows(const SampleSortSizes& sizes) {
  return {0, 0, uint32_t(std::min(sizes.rows, sizes.max_batch)), 0, 0, sizes.rows == 1};
}

// In global memory. It starts as zeros, but for the rows that are queued at once.
struct Progress {
  QueueTotals totals;
  Round rounds[2];                 // the last two, for blocks that start late
  alignas(128) TaskCounter tasks;  // in a cache line of its own, since waiting blocks poll it
};

template <class Config>
struct SampleSortParams {
  using Traits = typename Config::Traits;
  using Index = typename Config::Index;
  using Bits = typename Traits::Bits;
  using Value = typename Traits::Value;
  using Arrays = typename Traits::Arrays;
  using Table = SplitterTable<typename Traits::Key>;

  typename Traits::Order order;
  SampleSortSizes sizes;
  Arrays buffers[3], result;
  WorkQueue<Index, Config::kBlockItems> work;
  Progress* progress;
  Table* tables;          // one for each bucket of a batch
  uint32_t* counts;       // a row of digit counts for each BlockSlice
  bool* needs_wide_sort;  // a sort that narrows writes it, and the wide sort after it exits at once if it is false

  __device__ Arrays source_of(const Bucket<Index>& bucket) const {
    Arrays source = buffers[bucket.buffer];
    if (bucket.buffer == kInput && sizes.row_gap) source.keys += bucket.begin / Index(sizes.length) * sizes.row_gap;
    return source;
  }

  // `early_leaves` bounds the leaves that an earlier kernel adds.
  static SampleSortParams lay_out(const typename Traits::Order& order, const SampleSortSizes& sizes,
                                  int64_t early_leaves, Scratch& scratch, Bits* keys, void* payload, Bits* sorted_keys,
                                  void* sorted_values) {
    constexpr bool kHasValues = Traits::kHasValues, kNarrows = Traits::kNarrows;
    int64_t items = sizes.length > kSortItemsPerWarp ? sizes.rows * sizes.length : 0;  // short segments need no copies
    SampleSortParams params{order, sizes};
    params.result = {sorted_keys, sorted_values, sizes.has_wide_positions != 0, kNarrows};
    params.buffers[kInput] = {keys, payload, false, kNarrows};
    params.buffers[kFirstCopy] = {scratch.take<Bits>(items), scratch.take<Value>(kHasValues * items)};
    // The result doubles as the second copy where memory is short. A frequent key can then cost one more round.
    bool reuses_keys = sorted_keys && !kNarrows && (!kHasValues || sizeof(Bits) == 8);
    bool reuses_values = reuses_keys && !sizes.has_wide_positions;
    params.buffers[kSecondCopy] = {reuses_keys ? sorted_keys : scratch.take<Bits>(items),
                                   reuses_values ? sorted_values : scratch.take<Value>(kHasValues * items)};
    // The buckets in the queue are disjoint, and so are those of the batch that they come from.
    uint32_t queue_capacity = uint32_t(items / Config::kBlockItems + sizes.max_batch + 1);
    uint32_t leaf_capacity = uint32_t(std::max(early_leaves, sizes.max_batch * Config::kDigits));
    params.progress = scratch.take<Progress>(1);
    params.work = {&params.progress->totals, scratch.take<Bucket<Index>>(queue_capacity),
                   scratch.take<Bucket<Index>>(leaf_capacity), queue_capacity, leaf_capacity};
    for (int leaf_class = 0; leaf_class < kLeafClasses; leaf_class++) {
      auto [threads, blocks, max_leaves] = sizes.deferred[leaf_class];
      params.work.deferred[leaf_class] = {scratch.take<Bucket<Index>>(max_leaves), uint32_t(max_leaves),
                                          uint32_t(threads * kSortItemsPerThread)};
    }
    params.tables = scratch.take<Table>(sizes.max_batch);
    params.counts = scratch.take<uint32_t>((sizes.blocks + sizes.max_batch) * Config::kDigits);
    return params;
  }
};

}  // namespace gpuprims::sort
