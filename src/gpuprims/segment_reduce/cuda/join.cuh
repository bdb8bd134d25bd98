// Finishes the segments that cross tiles, adding their shares in an order that depends on the offsets alone.
// A warp takes the first segment that ends in each tile; one that spans many tiles gets the whole block.
#pragma once

constexpr int kJoinThreads = 512, kJoinWarps = kJoinThreads / kWarpSize, kLongChainLoads = 16;

using Joined = Columns<JoinScalar>;

struct Chain {
  int64_t segment;
  int first_tile, last_tile, strip;  // first_tile is negative when there is nothing to finish

  __device__ Chain(const Job& job, int64_t index)
      : first_tile(-1), last_tile(index / job.strips + 1), strip(index % job.strips) {
    if (last_tile >= job.tiles) return;
    segment = job.ends_before[last_tile];
    if (job.ends_before[last_tile + 1] <= segment) return;
    first_tile = int(clamp((job.offsets[segment] - job.offsets[0] + segment) / job.tile_steps(), 0, last_tile));
  }

  // Shares the tiles among `threads` threads.
  __device__ Run<Joined> gather(const Job& job, int threads) const {
    Joined::State sum = Joined::identity();
    int lane = threadIdx.x & (job.lanes() - 1), step = threads >> job.shape.lane_bits;
#pragma unroll 8
    for (int tile = first_tile + (threadIdx.x % threads >> job.shape.lane_bits); tile <= last_tile; tile += step) {
      State share = (tile == last_tile ? job.heads : job.tails)[job.partial(tile, strip, lane)];
#pragma unroll
      for (int i = 0; i < kWidth; i++) sum[i] = JoinScalar::combine(sum[i], share[i]);
    }
    return {sum, false};
  }

  // By the last thread of each column among `threads`.
  __device__ void finish(const Job& job, int threads, const Joined::State& total) const {
    int lane = int(threadIdx.x % threads) - (threads - job.lanes());
    int64_t column = (int64_t(strip) * job.lanes() + lane) * kWidth;
    if (lane >= 0 && column < job.shape.columns) job.finish<JoinScalar, JoinAccumulator>(segment, column, total);
  }
};

__global__ __launch_bounds__(kJoinThreads) void join_tiles(const __grid_constant__ Job job) {
  extern __shared__ __align__(16) char memory[];
  __shared__ bool is_long[kJoinWarps];
  int warp = threadIdx.x / kWarpSize;
  int64_t first_chain = int64_t(blockIdx.x) * kJoinWarps;
  Chain own(job, first_chain + warp);  // the cuts are ready: reduce_tiles waited for them before it let this start
  wait_for_previous_kernel();

  bool defers =
      own.first_tile >= 0 && own.last_tile - own.first_tile > kLongChainLoads * kWarpSize >> job.shape.lane_bits;
  if (own.first_tile >= 0 && !defers)
    own.finish(job, kWarpSize, scan_warp(own.gather(job, kWarpSize), job.lanes()).state);
  if (threadIdx.x % kWarpSize == 0) is_long[warp] = defers;
  if (!__syncthreads_or(defers)) return;

#pragma unroll 1
  for (int other = 0; other < kJoinWarps; other++) {
    if (!is_long[other]) continue;
    Chain chain(job, first_chain + other);
    auto scan =
        scan_block<kJoinThreads>(chain.gather(job, kJoinThreads), reinterpret_cast<Run<Joined>*>(memory), job.lanes());
    chain.finish(job, kJoinThreads, scan.total.state);
    __syncthreads();
  }
}
