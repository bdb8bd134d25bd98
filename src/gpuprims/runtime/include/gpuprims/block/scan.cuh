// A segmented scan across a block: each warp scans its lanes, and every thread then combines the warps' totals.
#pragma once

#include <gpuprims/warp/scan.cuh>

namespace gpuprims {

template <class Operator>
struct BlockScan {
  Flagged<Operator> before;  // of the earlier threads in this thread's column
  Flagged<Operator> total;   // of the whole column
};

// Scans several columns side by side: thread i is in column i % columns. `columns` is a power of two up to the warp
// size, or else it is kSpan, and the warps that lie across one row count as one. `warp_totals` is shared memory with
// one entry for each warp and column. Calls __syncthreads() once, so all threads must call it.
template <int kThreads, int kSpan = kWarpSize, class Operator>
__device__ BlockScan<Operator> scan_block(Flagged<Operator> own, Flagged<Operator>* warp_totals, int columns = 1) {
  int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kSpan, column = threadIdx.x & (columns - 1);
  Flagged<Operator> inclusive = scan_warp(own, columns);
  if (lane >= kWarpSize - columns) warp_totals[warp * columns + column] = inclusive;
  Flagged<Operator> in_warp = shuffle_up(inclusive, columns);
  __syncthreads();

  BlockScan<Operator> result{Flagged<Operator>::empty(), warp_totals[column]};
#pragma unroll
  for (int earlier = 1; earlier < kThreads / kSpan; earlier++) {
    if (earlier == warp) result.before = result.total;
    result.total = result.total.then(warp_totals[earlier * columns + column]);
  }
  if (lane >= columns) result.before = result.before.then(in_warp);
  return result;
}

}  // namespace gpuprims
