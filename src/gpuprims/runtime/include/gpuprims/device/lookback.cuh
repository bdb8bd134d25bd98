// A deterministic decoupled look-back: it gives each tile of a single-pass segmented scan its exclusive prefix.
//
// The usual look-back stops at the first prefix that happens to be ready, so its grouping of floats varies from run to
// run. Here the grouping is a tree that depends on the tile's index alone. Level 0 holds each tile's total. The last
// child of a node combines its siblings and publishes the node. A tile's prefix is then the earlier siblings of its
// ancestors, so no tile waits for another's prefix. Every wait is for a block with a lower index, and blocks start in
// the order of their indices, as CUB's scan also assumes.
#pragma once

#include <gpuprims/block/scan.cuh>

namespace gpuprims {

// One node's state for one column, in global memory. Slots must start as zeros.
//
// Every 64-bit word holds the flags beside its part of the state. So one access brings both, with no fence, and no
// value can be mistaken for "not ready". A word holds 32 bits of the state, or with kTrims all but 2 bits of a double.
template <class Operator, bool kTrims = false>
struct LookbackSlot {
  using State = typename Operator::State;
  using Payload = std::conditional_t<kTrims, uint64_t, uint32_t>;
  static constexpr int kWords = sizeof(State) / sizeof(Payload), kShift = kTrims ? 0 : 32;
  static constexpr uint64_t kReady = 1, kHasHead = 2, kFlags = kReady | kHasHead;
  uint64_t words[kWords];

  __device__ static LookbackSlot of(const Flagged<Operator>& flagged) {
    Payload parts[kWords];
    memcpy(parts, &flagged.state, sizeof(State));
    LookbackSlot slot;
#pragma unroll
    for (int i = 0; i < kWords; i++)
      slot.words[i] = (uint64_t(parts[i]) << kShift & ~kFlags) | kReady | (flagged.has_head ? kHasHead : 0);
    return slot;
  }

  __device__ bool is_ready() const {
    uint64_t flags = kReady;
#pragma unroll
    for (uint64_t word : words) flags &= word;
    return flags;
  }

  __device__ Flagged<Operator> value() const {
    Payload parts[kWords];
#pragma unroll
    for (int i = 0; i < kWords; i++) parts[i] = Payload((words[i] & ~kFlags) >> kShift);
    Flagged<Operator> flagged{{}, (words[0] & kHasHead) != 0};
    memcpy(&flagged.state, parts, sizeof(State));
    return flagged;
  }

  __device__ void publish(const Flagged<Operator>& flagged) {
    LookbackSlot slot = of(flagged);
#pragma unroll
    for (int i = 0; i < kWords; i++)
      asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(words + i), "l"(slot.words[i]) : "memory");
  }

  __device__ LookbackSlot peek() const {
    LookbackSlot slot;
#pragma unroll
    for (int i = 0; i < kWords; i++)
      asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(slot.words[i]) : "l"(words + i) : "memory");
    return slot;
  }
};

// A node has a slot for each of 2^lane_bits columns; thread i is in column i % 2^lane_bits.
template <class Operator, class Slot = LookbackSlot<Operator>>
struct LookbackTree {
  static constexpr int kPauseNanoseconds = 100;
  Slot* slots;  // slot_count() of them
  int tiles, radix_bits, lane_bits;

  __host__ __device__ int nodes_below(int level) const {
    int nodes = 0;
    for (int left = tiles; level > 0 && left; level--, left >>= radix_bits) nodes += left;
    return nodes;
  }

  __host__ __device__ int64_t slot_count() const { return int64_t(nodes_below(INT32_MAX)) << lane_bits; }

  // Of kCount adjacent nodes, waits for those numbered [begin, end) and combines them.
  template <int kCount>
  __device__ Flagged<Operator> await(const Slot* first, int begin, int end) const {
    Slot seen[kCount];
#pragma unroll
    for (int i = 0; i < kCount; i++)
      seen[i] = i >= begin && i < end ? first[i << lane_bits].peek() : Slot::of(Flagged<Operator>::empty());
    Flagged<Operator> combined;
#pragma unroll
    for (int i = 0; i < kCount; i++) {
      while (!seen[i].is_ready()) {
        __nanosleep(kPauseNanoseconds);
        seen[i] = first[i << lane_bits].peek();
      }
      combined = i == 0 ? seen[i].value() : combined.then(seen[i].value());
    }
    return combined;
  }

  // Publishes `total`, and returns the prefix of the tiles before this one. It calls __syncthreads(), so all threads
  // must call it. `oldest` is at or before the tile in which this tile's first segment starts; 0 always serves. kSpan
  // and `warp_totals` are as for scan_block. A thread reads kFanIn slots at once, and the block must be able to read
  // all the children of a node at once.
  template <int kThreads, int kSpan, int kFanIn>
  __device__ Flagged<Operator> exclusive_prefix(int tile, int oldest, const Flagged<Operator>& total,
                                                Flagged<Operator>* warp_totals) const {
    int lanes = 1 << lane_bits, group = threadIdx.x >> lane_bits, last_child = (1 << radix_bits) - 1;
    auto ancestor = [&](int of, int level) { return of >> min(level * radix_bits, 31); };
    auto slot = [&](int level, int node) {
      return slots + (int64_t(nodes_below(level) + node) << lane_bits) + (threadIdx.x & (lanes - 1));
    };
    if (group == 0) slot(0, tile)->publish(total);

    Flagged<Operator> before = Flagged<Operator>::empty();
    bool ends_parent = true;
    for (int level = 0;;) {
      ends_parent &= (ancestor(tile, level) & last_child) == last_child;
      if (!ends_parent && ancestor(tile, level) == ancestor(oldest, level)) return before;
      // The block reads as many levels at once as it has threads for, the highest first. But a parent is published
      // before anything above it is awaited, or the parents would form one long chain.
      int levels = ends_parent ? 1 : kThreads * kFanIn >> (lane_bits + radix_bits);
      int own_level = level + levels - 1 - (group * kFanIn >> radix_bits);
      Flagged<Operator> combined = Flagged<Operator>::empty();
      if (own_level >= level) {
        int node = ancestor(tile, own_level), first = (node & ~last_child) + (group * kFanIn & last_child);
        combined = await<kFanIn>(slot(own_level, first), ancestor(oldest, own_level) - first, node - first);
      }
      __syncthreads();  // the last scan is done with warp_totals
      before = scan_block<kThreads, kSpan>(combined, warp_totals, lanes).total.then(before);
      level += levels;
      if (ends_parent && group == 0) slot(level, ancestor(tile, level))->publish(before.then(total));
    }
  }
};

}  // namespace gpuprims
