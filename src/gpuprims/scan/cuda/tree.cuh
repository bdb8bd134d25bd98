// Passes totals from tile to tile, through a tree whose shape depends on the tile's index alone.
//
// Level 0 holds each tile's total. The last child of a node adds up its siblings and publishes the node. A tile's
// prefix is the earlier siblings of its ancestors, at most 31 on each level. No tile waits for another's prefix, and
// every wait is for a tile with a lower index, so nothing deadlocks if tiles start in the order of their indices.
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

  __device__ Run<Operator> await() const {
    constexpr int kPauseNanoseconds = 40;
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
      __nanosleep(kPauseNanoseconds);
    }
  }
};

template <class Operator>
struct Tree {
  static constexpr int kRadixBits = 5, kRadix = 1 << kRadixBits, kMaxLevels = 7;
  Slot<Operator>* slots;
  int tiles;

  __host__ __device__ static int64_t slots_below(int level, int tiles) {
    int64_t slots = 0;
    for (int below = 0; below < level; below++) slots += tiles >> below * kRadixBits;
    return slots;
  }

  // By a whole warp. Nodes that end before tile `oldest` are left out.
  __device__ Run<Operator> earlier_siblings(int level, int tile, int oldest) const {
    int lane = threadIdx.x % kWarpSize, node = tile >> level * kRadixBits;
    int sibling = node - node % kRadix + lane;
    Run<Operator> run = Run<Operator>::empty();
    if (sibling < node && sibling >= oldest >> level * kRadixBits)
      run = slots[slots_below(level, tiles) + sibling].await();
    return shuffle_from(scan_warp(run), kWarpSize - 1);
  }

  // By a whole block, a warp to each level: publishes `total`, and returns the run of the tiles before this one.
  // `oldest` is at or before the tile in which this tile's first segment starts.
  template <int kThreads>
  __device__ Run<Operator> exchange(int tile, int oldest, const Run<Operator>& total) const {
    __shared__ Run<Operator> of_levels[kMaxLevels];
    int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
    int levels = max(1, ceil_div(32 - __clz(tile ^ oldest), kRadixBits));

    if (warp == 0) {
      Run<Operator> node = total;
      for (int level = 0;; level++) {
        if (lane == 0) slots[slots_below(level, tiles) + (tile >> level * kRadixBits)].publish(node);
        bool is_last_child = (tile >> level * kRadixBits) % kRadix == kRadix - 1;
        if (level > 0 && !is_last_child) break;
        Run<Operator> siblings = earlier_siblings(level, tile, oldest);
        if (level == 0 && lane == 0) of_levels[0] = siblings;
        if (!is_last_child) break;
        node = siblings.then(node);
      }
    } else {
      for (int level = warp; level < levels; level += kThreads / kWarpSize - 1) {
        Run<Operator> siblings = earlier_siblings(level, tile, oldest);
        if (lane == 0) of_levels[level] = siblings;
      }
    }
    __syncthreads();

    Run<Operator> before = of_levels[levels - 1];
    for (int level = levels - 2; level >= 0; level--) before = before.then(of_levels[level]);
    return before;
  }
};

}  // namespace gpuprims
