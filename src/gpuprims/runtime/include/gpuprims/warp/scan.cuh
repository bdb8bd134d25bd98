// A segmented Kogge-Stone scan across a warp. An operator gives State, identity() and combine(earlier, later); it need
// not commute. The order of combination depends on positions alone, so every run gives the same bits.
#pragma once

#include <gpuprims/numeric.cuh>

namespace gpuprims {

// The (head flag, value) pair of a segmented scan. For a range of items it holds the state since the last segment head,
// and whether the range has a head.
template <class Operator>
struct Flagged {
  typename Operator::State state;
  bool has_head;

  __device__ static Flagged empty() { return {Operator::identity(), false}; }

  __device__ Flagged then(const Flagged& later) const {
    return {later.has_head ? later.state : Operator::combine(state, later.state), has_head || later.has_head};
  }
};

// Inclusive, among the lanes that are a multiple of `stride` apart.
template <class Operator>
__device__ Flagged<Operator> scan_warp(Flagged<Operator> run, int stride = 1) {
  int lane = threadIdx.x % kWarpSize;
  // One ballot says how far back each lane may reach, so only the states are shuffled.
  unsigned peers = 1;
  for (int width = stride; width < kWarpSize; width *= 2) peers |= peers << width;
  unsigned heads = __ballot_sync(kAllLanes, run.has_head) & (peers << lane % stride) & (kAllLanes >> (31 - lane));
  int reach = heads ? lane - (31 - __clz(heads)) : lane;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    if (distance < stride) continue;
    auto earlier = shuffle_up(run.state, distance);
    if (distance <= reach) run.state = Operator::combine(earlier, run.state);
  }
  return {run.state, heads != 0};
}

}  // namespace gpuprims
