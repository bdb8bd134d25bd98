// Passes totals from tile to tile, through a tree whose shape depends on the tile's index alone.
//
// Level 0 holds each tile's total. The last child of a node adds up its siblings and publishes the node. A tile's
// prefix is the earlier siblings of its ancestors, so no tile waits for another's prefix. Every wait is for a block
// with a lower index, and blocks start in the order of their indices, as CUB's scan also assumes.
#pragma once

#include <gpuprims/segmented.cuh>

namespace gpuprims {

// Each 32 bits of a state share a 64-bit word with the flags. So one access brings both, with no fence, and no value
// can be mistaken for "not ready". Slots start as zeros.
template <class Operator>
struct Slot {
  using Payload = Words<typename Operator::State>;
  static constexpr uint64_t kReady = uint64_t(1) << 32, kHasHead = kReady << 1;
  uint64_t words[Payload::kCount];

  __device__ void publish(const Run<Operator>& run) {
    Payload payload(run.state);
#pragma unroll
    for (int i = 0; i < Payload::kCount; i++) {
      uint64_t word = payload.words[i] | kReady | (run.has_head ? kHasHead : 0);
      asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(words + i), "l"(word) : "memory");
    }
  }

  __device__ Run<Operator> await(int pause_nanoseconds) const {
    while (true) {
      Payload payload;
      uint64_t flags = kReady | kHasHead;
#pragma unroll
      for (int i = 0; i < Payload::kCount; i++) {
        uint64_t word;
        asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(words + i) : "memory");
        payload.words[i] = uint32_t(word);
        flags &= word;
      }
      if (flags & kReady) return {payload.value(), (flags & kHasHead) != 0};
      __nanosleep(pause_nanoseconds);
    }
  }
};

// A node has a slot for each of 2^lane_bits columns; thread i is in column i % 2^lane_bits.
template <class Operator>
struct Tree {
  Slot<Operator>* slots;
  int tiles, radix_bits, lane_bits, pause;

  __host__ __device__ int nodes_below(int level) const {
    int nodes = 0;
    for (int left = tiles; level > 0 && left; level--, left >>= radix_bits) nodes += left;
    return nodes;
  }

  __host__ __device__ int64_t slot_count() const { return int64_t(nodes_below(INT32_MAX)) << lane_bits; }

  // By a whole block: publishes `total`, and returns the run of the tiles before this one. `oldest` is at or before
  // the tile in which this tile's first segment starts. `of_warps` is as for scan_block.
  template <int kThreads>
  __device__ Run<Operator> exchange(int tile, int oldest, const Run<Operator>& total, Run<Operator>* of_warps) const {
    int lanes = 1 << lane_bits, group = threadIdx.x >> lane_bits, last_child = (1 << radix_bits) - 1;
    auto ancestor = [&](int of, int level) { return of >> min(level * radix_bits, 31); };
    auto slot = [&](int level, int node) {
      return slots + (int64_t(nodes_below(level) + node) << lane_bits) + (threadIdx.x & (lanes - 1));
    };
    if (group == 0) slot(0, tile)->publish(total);

    Run<Operator> before = Run<Operator>::empty();
    bool ends_parent = true;
    for (int level = 0;;) {
      ends_parent &= (ancestor(tile, level) & last_child) == last_child;
      if (!ends_parent && ancestor(tile, level) == ancestor(oldest, level)) return before;
      // The block reads as many levels at once as it has threads for, the highest first. But a parent is published
      // before anything above it is awaited, or the parents would form one long chain.
      int levels = ends_parent ? 1 : kThreads >> (lane_bits + radix_bits);
      int own_level = level + levels - 1 - (group >> radix_bits);
      Run<Operator> run = Run<Operator>::empty();
      if (own_level >= level) {
        int node = ancestor(tile, own_level), sibling = (node & ~last_child) + (group & last_child);
        if (sibling < node && sibling >= ancestor(oldest, own_level)) run = slot(own_level, sibling)->await(pause);
      }
      __syncthreads();  // the last scan is done with of_warps
      before = scan_block<kThreads>(run, of_warps, lanes).total.then(before);
      level += levels;
      if (ends_parent && group == 0) slot(level, ancestor(tile, level))->publish(before.then(total));
    }
  }
};

}  // namespace gpuprims
