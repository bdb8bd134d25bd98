// A reduce-by-key over weights that are sorted by bin, for more bins than there are items.
//
// sum_runs sums each run of equal values where it starts, with a thread, a warp or a block according to its length. The
// few huge runs are deferred to the whole grid: one kernel finds their scales, one adds their weights, and one rounds.
//
// The output is cleared first. Values are read about once, and weights twice, since the sums are the scaled ones of
// accumulator.cuh. Those are integers, so the order within a run does not matter. No block waits for another.
#include <gpuprims/memory.cuh>
#include <gpuprims/warp/reduce.cuh>
#include <gpuprims/warp/search.cuh>

#include "accumulator.cuh"
#include "order_check.cuh"

using namespace gpuprims;
using namespace gpuprims::bincount;
PARAMETERS

using Sum = Accumulator<Kind::kScaled>;

// The longest runs that a thread and a warp sum. At most one longer run can start among a block's items.
constexpr int kMaxThreadRun = 8, kMaxWarpRun = kThreads;
constexpr int kBlocksAhead = 1024;  // whose items are prefetched

__device__ inline int64_t sum_in_warp(int64_t value) {
  return shuffle_from(inclusive_sum_in_warp(value), kWarpSize - 1);
}

// Reduces across a thread, a warp or the block, and gives every thread the result.
// For a block it calls __syncthreads(), so all threads must call it.
template <int kGroupThreads, class T, class InWarp>
__device__ T all_reduce(T value, InWarp in_warp) {
  if (kGroupThreads > 1) value = in_warp(value);
  if (kGroupThreads <= kWarpSize) return value;
  __shared__ T warp_totals[kWarpSize];
  __syncthreads();
  if (lane_index() == 0) warp_totals[warp_index()] = value;
  __syncthreads();
  return in_warp(lane_index() < kGroupThreads / kWarpSize ? warp_totals[lane_index()] : T());
}

template <int kGroupThreads, class Use>
__device__ void for_each_weight(const Weight* weights, int64_t begin, int64_t end, Use use) {
  constexpr int kUnroll = kGroupThreads == 1 ? 1 : 8;
  for (int64_t first = begin + threadIdx.x % kGroupThreads; first < end; first += kUnroll * kGroupThreads) {
    Weight own[kUnroll];
#pragma unroll
    for (int i = 0; i < kUnroll; i++)
      own[i] = first + i * kGroupThreads < end ? weights[first + i * kGroupThreads] : Weight();
#pragma unroll
    for (Weight weight : own) use(convert<double>(weight));
  }
}

template <int kGroupThreads>
__device__ uint32_t find_scale(const Weight* weights, int64_t begin, int64_t end) {
  uint32_t scale = 0;
  for_each_weight<kGroupThreads>(weights, begin, end, [&](double weight) { scale = max(scale, exponent_of(weight)); });
  return all_reduce<kGroupThreads>(scale, [](uint32_t own) { return max_in_warp(own); });
}

template <int kGroupThreads>
__device__ Sum accumulate(const Weight* weights, int64_t begin, int64_t end, uint32_t scale) {
  Sum sum{{}, 0, scale};
  for_each_weight<kGroupThreads>(weights, begin, end, [&](double weight) {
    if (!isfinite(weight)) sum.infinities |= infinities_of(weight);
    int64_t fixed = to_fixed_point(weight, scale);
    sum.limbs[0] += uint32_t(fixed), sum.limbs[1] += fixed >> 32;
  });
  sum.infinities =
      all_reduce<kGroupThreads>(sum.infinities, [](uint32_t bits) { return __reduce_or_sync(kAllLanes, bits); });
  for (int limb : {0, 1}) sum.limbs[limb] = all_reduce<kGroupThreads>(sum.limbs[limb], sum_in_warp);
  return sum;
}

template <int kGroupThreads>
__device__ void sum_run(const Weight* weights, int64_t begin, int64_t end, Out* bin) {
  Sum sum = accumulate<kGroupThreads>(weights, begin, end, find_scale<kGroupThreads>(weights, begin, end));
  if (threadIdx.x % kGroupThreads == 0) *bin = sum.round<Out>();
}

// The sort's result, or its input if that was in order already and the sort did nothing.
template <class T>
struct Sorted {
  const T *result, *input;
  const bool* needs_sort;

  __device__ const T* get() const { return *needs_sort ? result : input; }
};

// A run is huge if it is longer than both kMinHugeRun and 1 / kMaxHugeRuns of all the items.
constexpr int kMaxHugeRuns = 256, kMinHugeRun = 1 << 16;

struct HugeRuns {
  struct {
    int64_t begin, end;
    Sum sum;
  } runs[kMaxHugeRuns];
  uint32_t count;
};

// Each block takes an equal chunk of the items, and works on the parts of huge runs that lie in it.
template <bool kFindsScales>
__global__ __launch_bounds__(kThreads) void accumulate_huge_runs(int64_t count, Sorted<Weight> sorted_weights,
                                                                 HugeRuns* huge) {
  wait_for_previous_kernel();
  const Weight* weights = sorted_weights.get();
  int64_t chunk = ceil_div(count, gridDim.x);
  for (uint32_t i = 0; i < huge->count; i++) {
    auto& [run_begin, run_end, total] = huge->runs[i];
    int64_t begin = max(run_begin, blockIdx.x * chunk), end = min(run_end, (blockIdx.x + 1) * chunk);
    if (begin >= end) continue;
    if (kFindsScales) {
      uint32_t scale = find_scale<kThreads>(weights, begin, end);
      if (threadIdx.x == 0) atomicMax(&total.scale, scale);
    } else if (Sum sum = accumulate<kThreads>(weights, begin, end, total.scale); threadIdx.x == 0) {
      atomicOr(&total.infinities, sum.infinities);
      for (int limb : {0, 1}) atomicAdd(reinterpret_cast<GlobalWord*>(total.limbs + limb), sum.limbs[limb]);
    }
  }
}

__global__ __launch_bounds__(kMaxHugeRuns) void round_huge_runs(Sorted<int32_t> values, HugeRuns* huge, Out* output) {
  wait_for_previous_kernel();
  auto& own = huge->runs[threadIdx.x];
  if (threadIdx.x < huge->count) output[values.get()[own.begin]] = own.sum.round<Out>();
}

__global__ __launch_bounds__(kThreads) void sum_runs(int64_t count, uint32_t bins, Sorted<int32_t> sorted_values,
                                                     Sorted<Weight> sorted_weights, HugeRuns* huge, Out* output) {
  const int32_t* values = sorted_values.get();
  const Weight* weights = sorted_weights.get();
  __shared__ uint32_t short_count;
  __shared__ ushort2 short_runs[kThreads];  // each one's start in the block, and its length
  if (threadIdx.x == 0) short_count = 0;
  __syncthreads();
  // A block's loads depend on each other, so they should not each wait for memory.
  if (int64_t later = (int64_t(blockIdx.x) + kBlocksAhead) * kThreads; threadIdx.x == 0 && later + kThreads <= count) {
    prefetch(values + later, kThreads * sizeof(int32_t));
    prefetch(weights + later, kThreads * sizeof(Weight));
  }

  // The thread at the head of a run finds its end with a galloping search.
  int64_t first = int64_t(blockIdx.x) * kThreads, begin = first + threadIdx.x, end = begin;
  Weight own_weight = weights[min(begin, count - 1)];
  int32_t value = begin < count ? values[begin] : -1;
  if (uint32_t(value) < bins && (begin == 0 || values[begin - 1] != value)) {
    int64_t step = 1;
    for (; end + step < count && values[end + step] == value; step *= 2) end += step;
    end = partition_point(end + 1, min(end + step, count), [&](int64_t i) { return values[i] == value; });
  }

  // Defer a huge run, and sum any other with a thread, a warp or the block.
  if (end - begin > max(count / kMaxHugeRuns, int64_t(kMinHugeRun))) {
    huge->runs[atomicAdd(&huge->count, 1)] = {begin, end};
    end = begin;
  }
  // Short runs are listed, so that they fill a few warps instead of stalling all.
  if (end - begin == 1 || end - begin == 2) {  // one addition has no order
    double other = end - begin == 2 ? convert<double>(weights[begin + 1]) : 0;
    output[value] = convert<Out>(convert<double>(own_weight) + other + 0.0);
  } else if (end > begin && end - begin <= kMaxThreadRun) {
    short_runs[atomicAdd(&short_count, 1)] = make_ushort2(threadIdx.x, end - begin);
  }

  uint32_t lanes = __ballot_sync(kAllLanes, end - begin > kMaxThreadRun && end - begin <= kMaxWarpRun);
  for (; lanes; lanes &= lanes - 1) {
    int lane = __ffs(lanes) - 1;
    sum_run<kWarpSize>(weights, shuffle_from(begin, lane), shuffle_from(end, lane), output + shuffle_from(value, lane));
  }

  __shared__ int64_t long_begin, long_end;
  if (end - begin > kMaxWarpRun) long_begin = begin, long_end = end;
  if (__syncthreads_or(end - begin > kMaxWarpRun))
    sum_run<kThreads>(weights, long_begin, long_end, output + values[long_begin]);
  if (threadIdx.x < short_count) {
    int64_t start = first + short_runs[threadIdx.x].x;
    sum_run<1>(weights, start, start + short_runs[threadIdx.x].y, output + values[start]);
  }
}

// It is called twice, with the sort between: first without an output, to fill `keys` and `needs_sort`, and then to sum.
Status run(cudaStream_t stream, int64_t count, int64_t bins, int64_t huge_blocks, Scratch scratch,
           const int64_t* wide_values, int32_t* keys, bool* needs_sort, const Weight* given_weights,
           const int32_t* sorted_keys, const Weight* sorted_weights, Out* output) {
  if (!output)
    return scratch.is_query ? cudaSuccess : launch_order_check(stream, count, bins, wide_values, keys, needs_sort);
  Sorted<int32_t> values{sorted_keys, keys, needs_sort};
  Sorted<Weight> weights{sorted_weights, given_weights, needs_sort};
  HugeRuns* huge = scratch.take<HugeRuns>(1);
  if (scratch.is_query) return scratch.size();
  bool may_have_huge_runs = count > kMinHugeRun;
  if (may_have_huge_runs) GPUPRIMS_TRY(cudaMemsetAsync(&huge->count, 0, sizeof(huge->count), stream));
  GPUPRIMS_TRY(cudaMemsetAsync(output, 0, bins * sizeof(Out), stream));
  GPUPRIMS_TRY(launch<sum_runs>({ceil_div(count, kThreads), kThreads}, stream, count, uint32_t(bins), values, weights,
                                huge, output));
  if (!may_have_huge_runs) return cudaSuccess;
  GPUPRIMS_TRY(launch<accumulate_huge_runs<true>>({huge_blocks, kThreads, 0, true}, stream, count, weights, huge));
  GPUPRIMS_TRY(launch<accumulate_huge_runs<false>>({huge_blocks, kThreads, 0, true}, stream, count, weights, huge));
  return launch<round_huge_runs>({1, kMaxHugeRuns, 0, true}, stream, values, huge, output);
}
