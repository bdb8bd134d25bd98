// Passes totals from tile to tile, through a tree whose shape depends on the tile's index alone.
//
// Level 0 holds each tile's total. The last child of a node adds up its siblings and publishes the node. A tile's
// prefix is the earlier siblings of its ancestors, so no tile waits for another's prefix. Every wait is for a block
// with a lower index, and blocks start in the order of their indices, as CUB's scan also assumes.
#pragma once

#include <gpuprims/segmented.cuh>

namespace gpuprims {

// Every 64-bit word of a slot holds the flags beside its part of a state. So one access brings both, with no fence, and
// no value can be mistaken for "not ready". A word holds 32 bits of the state, or with kTrims a whole double less its
// last two bits. Slots start as zeros.
template <class Operator, bool kTrims>
struct Slot {
  using State = typename Operator::State;
  using Part = std::conditional_t<kTrims, uint64_t, uint32_t>;
  static constexpr int kWords = sizeof(State) / sizeof(Part), kShift = kTrims ? 0 : 32;
  static constexpr uint64_t kReady = 1, kHasHead = 2, kFlags = kReady | kHasHead;
  uint64_t words[kWords];

  __device__ static Slot of(const Run<Operator>& run) {
    Part parts[kWords];
    memcpy(parts, &run.state, sizeof(State));
    Slot slot;
#pragma unroll
    for (int i = 0; i < kWords; i++)
      slot.words[i] = (uint64_t(parts[i]) << kShift & ~kFlags) | kReady | (run.has_head ? kHasHead : 0);
    return slot;
  }

  __device__ bool is_ready() const {
    uint64_t flags = kReady;
#pragma unroll
    for (uint64_t word : words) flags &= word;
    return flags;
  }

  __device__ Run<Operator> run() const {
    Part parts[kWords];
#pragma unroll
    for (int i = 0; i < kWords; i++) parts[i] = Part((words[i] & ~kFlags) >> kShift);
    Run<Operator> run{{}, (words[0] & kHasHead) != 0};
    memcpy(&run.state, parts, sizeof(State));
    return run;
  }

  __device__ void publish(const Run<Operator>& run) {
    Slot slot = of(run);
#pragma unroll
    for (int i = 0; i < kWords; i++)
      asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(words + i), "l"(slot.words[i]) : "memory");
  }

  __device__ Slot peek() const {
    Slot slot;
#pragma unroll
    for (int i = 0; i < kWords; i++)
      asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(slot.words[i]) : "l"(words + i) : "memory");
    return slot;
  }
};

// A node has a slot for each of 2^lane_bits columns; thread i is in column i % 2^lane_bits.
template <class Operator, class Slot>
struct Tree {
  static constexpr int kPauseNanoseconds = 100;
  Slot* slots;
  int tiles, radix_bits, lane_bits;

  __host__ __device__ int nodes_below(int level) const {
    int nodes = 0;
    for (int left = tiles; level > 0 && left; level--, left >>= radix_bits) nodes += left;
    return nodes;
  }

  __host__ __device__ int64_t slot_count() const { return int64_t(nodes_below(INT32_MAX)) << lane_bits; }

  // The run of those among kCount neighbouring nodes whose numbers lie in [begin, end).
  template <int kCount>
  __device__ Run<Operator> await(const Slot* first, int begin, int end) const {
    Slot seen[kCount];
#pragma unroll
    for (int i = 0; i < kCount; i++)
      seen[i] = i >= begin && i < end ? first[i << lane_bits].peek() : Slot::of(Run<Operator>::empty());
    Run<Operator> run;
#pragma unroll
    for (int i = 0; i < kCount; i++) {
      while (!seen[i].is_ready()) {
        __nanosleep(kPauseNanoseconds);
        seen[i] = first[i << lane_bits].peek();
      }
      run = i == 0 ? seen[i].run() : run.then(seen[i].run());
    }
    return run;
  }

  // By a whole block: publishes `total`, and returns the run of the tiles before this one. `oldest` is at or before
  // the tile in which this tile's first segment starts. kSpan and `of_warps` are as for scan_block. A thread reads
  // kFanIn slots at once.
  template <int kThreads, int kSpan, int kFanIn>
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
      int levels = ends_parent ? 1 : kThreads * kFanIn >> (lane_bits + radix_bits);
      int own_level = level + levels - 1 - (group * kFanIn >> radix_bits);
      Run<Operator> run = Run<Operator>::empty();
      if (own_level >= level) {
        int node = ancestor(tile, own_level), first = (node & ~last_child) + (group * kFanIn & last_child);
        run = await<kFanIn>(slot(own_level, first), ancestor(oldest, own_level) - first, node - first);
      }
      __syncthreads();  // the last scan is done with of_warps
      before = scan_block<kThreads, kSpan>(run, of_warps, lanes).total.then(before);
      level += levels;
      if (ends_parent && group == 0) slot(level, ancestor(tile, level))->publish(before.then(total));
    }
  }
};

}  // namespace gpuprims
