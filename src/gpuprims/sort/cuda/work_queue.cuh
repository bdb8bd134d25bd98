// The buckets of a sample sort that are not yet sorted: those to partition again, and the leaves, which fit a block.
#pragma once

#include <gpuprims/sort_items.cuh>

namespace gpuprims::sort {

constexpr int kChunkItems = kSortItemsPerWarp;  // work is divided between blocks in whole chunks
constexpr int kSetupChunks = 24;                // take as long as a block's setup for one bucket
constexpr int kLeafClasses = 2;                 // of deferred leaves, by size; the smaller comes first

// Items move from the input to the first copy, and then back and forth between the two copies.
enum Buffer : uint32_t { kInput, kFirstCopy, kSecondCopy };

template <class Index>
struct alignas(kVectorBytes) Bucket {
  Index begin, count;
  Buffer buffer;
  uint32_t first_chunk;  // the sum of chunks() over all buckets queued before it; it may wrap

  __device__ uint32_t item_chunks() const { return uint32_t(ceil_div(count, kChunkItems)); }
  __device__ uint32_t chunks() const { return item_chunks() + kSetupChunks; }
};

// How many buckets each list has ever been given. It starts as zeros.
struct QueueTotals {
  unsigned long long queued;  // | chunks : 32 | buckets : 32 |, so that one atomic numbers both in the same order
  uint32_t leaves;
  uint32_t has_wide_key;  // a sort that narrows has met a key that does not fit
  uint32_t deferred[kLeafClasses];
};

// A block of the partitioning kernel can sort kBlockItems.
template <class Index, int kBlockItems>
struct WorkQueue {
  // Leaves that are left to a later kernel, whose blocks suit their size.
  struct DeferredLeaves {
    Bucket<Index>* leaves;
    uint32_t capacity, max_items;
  };

  QueueTotals* totals;
  Bucket<Index>*queue, *leaves;  // ring buffers
  uint32_t queue_capacity, leaf_capacity;
  DeferredLeaves deferred[kLeafClasses];

  __device__ Bucket<Index>& queued(uint32_t number) const { return queue[number % queue_capacity]; }
  __device__ Bucket<Index>& leaf(uint32_t number) const { return leaves[number % leaf_capacity]; }

  // A leaf whose deferred list is full is sorted in the next round, or partitioned again.
  __device__ void add(Index begin, Index count, Buffer buffer) const {
    if (count == 0) return;
    Bucket<Index> bucket{begin, count, buffer, 0};
    int leaf_class = count > deferred[0].max_items;
    if (count <= deferred[leaf_class].max_items) {
      uint32_t number = leaf_class ? atomicAdd(totals->deferred + 1, 1) : atomicAdd(totals->deferred, 1);
      if (number < deferred[leaf_class].capacity) return void(deferred[leaf_class].leaves[number] = bucket);
    }
    if (count <= kBlockItems) return void(leaf(atomicAdd(&totals->leaves, 1)) = bucket);
    uint64_t before = atomicAdd(&totals->queued, uint64_t(bucket.chunks()) << 32 | 1);
    bucket.first_chunk = uint32_t(before >> 32);
    queued(uint32_t(before)) = bucket;
  }
};

}  // namespace gpuprims::sort
