// Finishes the segments that cross tiles, adding their shares in an order that depends on the offsets alone.
// A warp takes the first segment that ends in each tile; one that spans many tiles gets the whole block.
#pragma once

#include "path.cuh"

constexpr int kJoinThreads = 512, kJoinWarps = kJoinThreads / kWarpSize, kLongChainLoads = 16;

struct Chain {
  int64_t segment, first_unit;
  int first_tile, last_tile;  // first_tile is negative when there is nothing to finish
  int lane_bits;

  __host__ __device__ static int64_t strips(const Path& job) {
    return ceil_div(job.units, 1 << job.tiling.join_lane_bits);
  }

  __device__ Chain(const Path& job, int64_t index)
      : first_tile(-1), last_tile(index % (job.tiles - 1) + 1), lane_bits(job.tiling.join_lane_bits) {
    first_unit = index / (job.tiles - 1) << lane_bits;  // so the strips of a long chain go to different blocks
    if (first_unit >= job.units) return;
    segment = job.ends_before[last_tile];
    if (job.ends_before[last_tile + 1] <= segment) return;
    first_tile = int(clamp((job.flat[segment] - job.flat[0] + segment) / job.tile_steps(), 0, last_tile));
  }

  __device__ int lanes() const { return 1 << lane_bits; }
  __device__ int64_t unit() const { return first_unit + (threadIdx.x & (lanes() - 1)); }

  // Shares the tiles among `threads` threads.
  __device__ Run<Joined> gather(const Path& job, int threads) const {
    Joined::State sum = Joined::identity();
    constexpr int kAtOnce = clamp<int>(128 / sizeof(State), 2, 16);
    int64_t own = min(unit(), job.units - 1);
    int step = threads >> lane_bits;
#pragma unroll 1
    for (int first = first_tile + (threadIdx.x % threads >> lane_bits); first <= last_tile; first += kAtOnce * step) {
      State shares[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        int tile = first + i * step;
        shares[i] = Operator::identity();
        if (tile <= last_tile)
          shares[i] = load_vector<kWidth>((tile == last_tile ? job.heads : job.tails)[tile * job.units + own].items);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        if (first + i * step <= last_tile) sum = Joined::combine(sum, shares[i]);
      }
    }
    return {sum, false};
  }

  // By the last thread of each column among `threads`.
  __device__ void finish(const Path& job, int threads, const Joined::State& total) const {
    if (threadIdx.x % threads >= threads - lanes() && unit() < job.units)
      job.finish<JoinScalar>(total, job.length_of(segment), segment, unit() * kWidth);
  }
};

__global__ __launch_bounds__(kJoinThreads) void join_tiles(const __grid_constant__ Path job) {
  extern __shared__ __align__(16) char memory[];
  __shared__ bool is_long[kJoinWarps];
  int warp = threadIdx.x / kWarpSize;
  int64_t first_chain = int64_t(blockIdx.x) * kJoinWarps;
  Chain own(job, first_chain + warp);  // the cuts are ready: reduce_tiles waited for them before it let this start
  wait_for_previous_kernel();

  bool defers = own.first_tile >= 0 && own.last_tile - own.first_tile > kLongChainLoads * kWarpSize >> own.lane_bits;
  if (own.first_tile >= 0 && !defers)
    own.finish(job, kWarpSize, scan_warp(own.gather(job, kWarpSize), own.lanes()).state);
  if (threadIdx.x % kWarpSize == 0) is_long[warp] = defers;
  if (!__syncthreads_or(defers)) return;

#pragma unroll 1
  for (int other = 0; other < kJoinWarps; other++) {
    if (!is_long[other]) continue;
    Chain chain(job, first_chain + other);
    auto scan =
        scan_block<kJoinThreads>(chain.gather(job, kJoinThreads), reinterpret_cast<Run<Joined>*>(memory), own.lanes());
    chain.finish(job, kJoinThreads, scan.total.state);
    __syncthreads();
  }
}
