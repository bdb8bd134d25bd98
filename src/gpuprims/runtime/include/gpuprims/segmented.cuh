// Scans that restart at segment heads. An operator gives State, identity() and combine(earlier, later); it need not
// commute. The order of combination depends on positions alone, so every run gives the same bits.
#pragma once

#include <gpuprims/numeric.cuh>

namespace gpuprims {

// Sums up a range of items: the state since its last head, and whether it has one.
template <class Operator>
struct Run {
  typename Operator::State state;
  bool has_head;

  __device__ static Run empty() { return {Operator::identity(), false}; }

  __device__ Run then(const Run& later) const {
    return {later.has_head ? later.state : Operator::combine(state, later.state), has_head || later.has_head};
  }
};

// Inclusive, among the lanes that are a multiple of `stride` apart.
template <class Operator>
__device__ Run<Operator> scan_warp(Run<Operator> run, int stride = 1) {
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

template <class Operator>
struct BlockScan {
  Run<Operator> before;  // of the earlier threads in this thread's column
  Run<Operator> total;   // of the whole column
};

// Thread i is in column i % columns, a power of two up to the warp size, or else kSpan: warps that lie side by side
// across the columns count as one. `of_warps` is shared memory for one Run to each warp and column. Holds one barrier.
template <int kThreads, int kSpan = kWarpSize, class Operator>
__device__ BlockScan<Operator> scan_block(Run<Operator> own, Run<Operator>* of_warps, int columns = 1) {
  int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kSpan, column = threadIdx.x & (columns - 1);
  Run<Operator> inclusive = scan_warp(own, columns);
  if (lane >= kWarpSize - columns) of_warps[warp * columns + column] = inclusive;
  Run<Operator> in_warp = shuffle_up(inclusive, columns);
  __syncthreads();

  BlockScan<Operator> result{Run<Operator>::empty(), of_warps[column]};
#pragma unroll
  for (int earlier = 1; earlier < kThreads / kSpan; earlier++) {
    if (earlier == warp) result.before = result.total;
    result.total = result.total.then(of_warps[earlier * columns + column]);
  }
  if (lane >= columns) result.before = result.before.then(in_warp);
  return result;
}

}  // namespace gpuprims
