// The stretches of a long sort that are still out of order: those to split, and the leaves, which fit a block.
#pragma once

#include "items.cuh"

constexpr int kBlockItems = kThreads * kThreadItems;
constexpr int kGrain = kWarpItems;  // work is shared out in these
constexpr int kSetupGrains = 24;    // take as long as setting up for a part

enum Buffer : uint32_t { kInput, kFirstCopy, kSecondCopy };

struct alignas(kVectorBytes) Part {
  Index begin, count;
  Buffer buffer;
  uint32_t first_grain;  // of all parts ever queued; it may wrap

  __device__ uint32_t item_grains() const { return uint32_t(ceil_div(count, kGrain)); }
  __device__ uint32_t grains() const { return item_grains() + kSetupGrains; }
};

// Leaves that wait for a later kernel, whose blocks suit their size.
struct Deferred {
  Part* leaves;
  uint32_t size, most_items;
};

constexpr int kDeferredClasses = 2;  // the smaller first

struct Backlog {
  struct Totals {
    unsigned long long queued;  // | grains : 32 | parts : 32 |, so that one atomic gives both in the same order
    uint32_t leaves, has_misfit, deferred[kDeferredClasses];
  };

  Totals* totals;
  Part *queue, *leaves;  // rings
  uint32_t queue_size, leaves_size;
  Deferred deferred[kDeferredClasses];

  __device__ Part& queued(uint32_t number) const { return queue[number % queue_size]; }
  __device__ Part& leaf(uint32_t number) const { return leaves[number % leaves_size]; }

  // A leaf that finds no room to wait is finished in the next round, or split again.
  __device__ void add(Index begin, Index count, Buffer buffer) const {
    if (count == 0) return;
    Part part{begin, count, buffer, 0};
    int kind = count > deferred[0].most_items;
    if (count <= deferred[kind].most_items) {
      uint32_t number = kind ? atomicAdd(totals->deferred + 1, 1) : atomicAdd(totals->deferred, 1);
      if (number < deferred[kind].size) return void(deferred[kind].leaves[number] = part);
    }
    if (count <= kBlockItems) return void(leaf(atomicAdd(&totals->leaves, 1)) = part);
    uint64_t before = atomicAdd(&totals->queued, uint64_t(part.grains()) << 32 | 1);
    part.first_grain = uint32_t(before >> 32);
    queued(uint32_t(before)) = part;
  }
};
