// The stretches of a long sort that are still out of order: those to split, and the leaves, which fit a block.
#pragma once

#include "items.cuh"

constexpr int kBlockItems = kThreads * kThreadItems;
constexpr int kGrain = kWarpItems;  // work is shared out in these

enum Buffer : uint32_t { kInput, kFirstCopy, kSecondCopy };

struct alignas(kVectorBytes) Part {
  Index begin, count;
  Buffer buffer;
  uint32_t first_grain;  // of all parts ever queued; it may wrap

  __device__ uint32_t grains() const { return uint32_t(ceil_div(count, kGrain)); }
};

struct Backlog {
  struct Totals {
    unsigned long long queued;  // | grains : 32 | parts : 32 |, so that one atomic gives both in the same order
    uint32_t leaves, deferred, has_misfit;
  };

  Totals* totals;
  Part *queue, *leaves;  // rings
  Part* deferred;        // small leaves, for a later kernel with more blocks; those past its size stay leaves
  uint32_t queue_size, leaves_size, deferred_size, deferred_items;

  __device__ Part& queued(uint32_t number) const { return queue[number % queue_size]; }
  __device__ Part& leaf(uint32_t number) const { return leaves[number % leaves_size]; }

  __device__ void add(Index begin, Index count, Buffer buffer) const {
    Part part{begin, count, buffer, 0};
    if (count > kBlockItems) {
      uint64_t before = atomicAdd(&totals->queued, uint64_t(part.grains()) << 32 | 1);
      part.first_grain = uint32_t(before >> 32);
      queued(uint32_t(before)) = part;
    } else if (count > 0) {
      uint32_t number = count <= deferred_items ? atomicAdd(&totals->deferred, 1) : deferred_size;
      (number < deferred_size ? deferred[number] : leaf(atomicAdd(&totals->leaves, 1))) = part;
    }
  }
};
