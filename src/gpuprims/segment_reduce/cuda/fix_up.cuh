// The fix-up pass of the merge-path reduction, which finishes the segments that cross tiles.
//
// Only the first segment that ends in a tile can have begun in an earlier one. A warp takes that segment and reduces
// its partial results, in an order that depends on the offsets alone. One that spans many tiles gets the whole block.
#pragma once

#include <gpuprims/block/scan.cuh>

#include "path.cuh"

namespace gpuprims::segment_reduce {

constexpr int kFixUpThreads = 512, kFixUpWarps = kFixUpThreads / kWarpSize;
constexpr int kMaxLoadsOfWarp = 16;  // for each thread; a segment that needs more goes to the block

// One strip of the first segment that ends in a tile. `Params` is a MergePathParams.
template <class Params>
struct SpanningSegment {
  using Config = typename Params::Config;
  using State = typename Config::State;
  using Wide = typename Config::WideVectorOperator;

  int64_t segment, first_vector;
  int first_tile, last_tile;  // first_tile is negative when there is nothing to finish
  int lane_bits;

  __host__ __device__ static int64_t strips(const Params& params) {
    return ceil_div(params.tiling.lanes, 1 << params.tiling.fix_up_lane_bits);
  }

  // The tile varies fastest with `index`, so that the strips of a long segment go to different blocks.
  __device__ SpanningSegment(const Params& params, int64_t index)
      : first_tile(-1), lane_bits(params.tiling.fix_up_lane_bits) {
    int64_t strip = index / (params.tiles - 1);
    last_tile = int(index - strip * (params.tiles - 1)) + 1;
    first_vector = strip << lane_bits;
    if (first_vector >= params.tiling.lanes) return;
    segment = params.ends_before[last_tile];
    if (params.ends_before[last_tile + 1] <= segment) return;
    first_tile = int(clamp((params.flat[segment] - params.flat[0] + segment) / params.tile_steps(), 0, last_tile));
  }

  __device__ int lanes() const { return 1 << lane_bits; }
  __device__ int64_t vector() const { return first_vector + (threadIdx.x & (lanes() - 1)); }

  // Stripes the segment's tiles over `threads` threads, and reduces this thread's.
  __device__ Flagged<Wide> reduce_partials(const Params& params, int threads) const {
    typename Wide::State sum = Wide::identity();
    constexpr int kAtOnce = clamp<int>(128 / sizeof(State), 2, 16);
    int64_t own = min(vector(), int64_t(params.tiling.lanes - 1));
    int step = threads >> lane_bits;
#pragma unroll 1
    for (int first = first_tile + (threadIdx.x % threads >> lane_bits); first <= last_tile; first += kAtOnce * step) {
      State partials[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        int tile = first + i * step;
        partials[i] = Config::VectorOperator::identity();
        if (tile <= last_tile) {
          partials[i] = load_vector<Config::kWidth>(
              (tile == last_tile ? params.first_partials : params.carry_outs)[int64_t(tile) * params.tiling.lanes + own]
                  .items);
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        if (first + i * step <= last_tile) sum = Wide::combine(sum, partials[i]);
      }
    }
    return {sum, false};
  }

  // The last group among `threads` threads holds the totals.
  __device__ void write(const Params& params, int threads, const typename Wide::State& total) const {
    if (threadIdx.x % threads >= threads - lanes() && vector() < params.tiling.lanes) {
      params.template write_segment<typename Config::WideOperator>(total, params.length_of(segment), segment,
                                                                   vector() * Config::kWidth);
    }
  }
};

template <class Params>
__global__ __launch_bounds__(kFixUpThreads) void fix_up(const __grid_constant__ Params params) {
  using Total = Flagged<typename Params::Config::WideVectorOperator>;
  extern __shared__ __align__(16) char memory[];
  __shared__ bool is_long[kFixUpWarps];
  int warp = threadIdx.x / kWarpSize;
  int64_t first_index = int64_t(blockIdx.x) * kFixUpWarps;
  // The partition is ready: the reduction kernel waited for it before it let this one start.
  SpanningSegment<Params> own(params, first_index + warp);
  wait_for_previous_kernel();

  bool defers = own.first_tile >= 0 && own.last_tile - own.first_tile > kMaxLoadsOfWarp * kWarpSize >> own.lane_bits;
  if (own.first_tile >= 0 && !defers)
    own.write(params, kWarpSize, scan_warp(own.reduce_partials(params, kWarpSize), own.lanes()).state);
  if (threadIdx.x % kWarpSize == 0) is_long[warp] = defers;
  if (!__syncthreads_or(defers)) return;

#pragma unroll 1
  for (int other = 0; other < kFixUpWarps; other++) {
    if (!is_long[other]) continue;
    SpanningSegment<Params> deferred(params, first_index + other);
    auto scan = scan_block<kFixUpThreads>(deferred.reduce_partials(params, kFixUpThreads),
                                          reinterpret_cast<Total*>(memory), own.lanes());
    deferred.write(params, kFixUpThreads, scan.total.state);
    __syncthreads();
  }
}

}  // namespace gpuprims::segment_reduce
