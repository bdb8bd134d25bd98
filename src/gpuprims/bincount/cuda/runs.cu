// Sums weights into more bins than there are items, once the items are sorted by bin.
//
// Each run of equal values is summed where it starts, by a thread, a warp or a block as its length asks. They read it
// twice and form the scaled sum of table.cuh, so the order within a run does not matter. The few giant runs are
// left to the whole grid, which takes a kernel for each pass and one to round.
#include <gpuprims/numeric.cuh>
#include <gpuprims/offsets.cuh>

using namespace gpuprims;
PARAMETERS
#include "table.cuh"

constexpr int kThreadRun = 8, kWarpRun = kThreads;  // so a block finds at most one longer run

__device__ inline int64_t sum_in_warp(int64_t value) {
  return shuffle_from(inclusive_sum_in_warp(value), kWarpSize - 1);
}

// Gives every member of the team the result.
template <int kTeam, class T, class InWarp>
__device__ T combine(T value, InWarp in_warp) {
  if (kTeam > 1) value = in_warp(value);
  if (kTeam <= kWarpSize) return value;
  __shared__ T of_warps[kWarpSize];
  __syncthreads();
  if (lane_index() == 0) of_warps[warp_index()] = value;
  __syncthreads();
  return in_warp(lane_index() < kTeam / kWarpSize ? of_warps[lane_index()] : T());
}

template <int kTeam, class Use>
__device__ void for_each_weight(const Weight* weights, int64_t begin, int64_t end, Use use) {
  constexpr int kAtOnce = kTeam == 1 ? 1 : 8;
  for (int64_t first = begin + threadIdx.x % kTeam; first < end; first += kAtOnce * kTeam) {
    Weight own[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) own[i] = first + i * kTeam < end ? weights[first + i * kTeam] : Weight();
#pragma unroll
    for (Weight weight : own) use(convert<double>(weight));
  }
}

template <int kTeam>
__device__ uint32_t find_scale(const Weight* weights, int64_t begin, int64_t end) {
  uint32_t scale = 0;
  for_each_weight<kTeam>(weights, begin, end, [&](double weight) { scale = max(scale, exponent_of(weight)); });
  return combine<kTeam>(scale, [](uint32_t own) { return max_in_warp(own); });
}

template <int kTeam>
__device__ Sum add_up(const Weight* weights, int64_t begin, int64_t end, uint32_t scale) {
  Sum sum{{}, 0, scale};
  for_each_weight<kTeam>(weights, begin, end, [&](double weight) {
    if (!isfinite(weight)) sum.infinities |= infinities_of(weight);
    int64_t units = units_of(weight, scale);
    sum.limbs[0] += uint32_t(units), sum.limbs[1] += units >> 32;
  });
  sum.infinities = combine<kTeam>(sum.infinities, [](uint32_t bits) { return __reduce_or_sync(kAllLanes, bits); });
  for (int limb : {0, 1}) sum.limbs[limb] = combine<kTeam>(sum.limbs[limb], sum_in_warp);
  return sum;
}

template <int kTeam>
__device__ void sum_run(const Weight* weights, int64_t begin, int64_t end, Out* bin) {
  Sum sum = add_up<kTeam>(weights, begin, end, find_scale<kTeam>(weights, begin, end));
  if (threadIdx.x % kTeam == 0) *bin = sum.result();
}

// A giant is longer than this share of the items, and than the least.
constexpr int kMostGiants = 256, kLeastGiant = 1 << 16;

struct Giants {
  struct {
    int64_t begin, end;
    Sum sum;
  } runs[kMostGiants];
  uint32_t count;
};

template <bool kFindsScales>
__global__ __launch_bounds__(kThreads) void share_giants(int64_t count, const Weight* weights, Giants* giants) {
  wait_for_previous_kernel();
  int64_t share = ceil_div(count, gridDim.x);
  for (uint32_t i = 0; i < giants->count; i++) {
    auto& [run_begin, run_end, total] = giants->runs[i];
    int64_t begin = max(run_begin, blockIdx.x * share), end = min(run_end, (blockIdx.x + 1) * share);
    if (begin >= end) continue;
    if (kFindsScales) {
      uint32_t scale = find_scale<kThreads>(weights, begin, end);
      if (threadIdx.x == 0) atomicMax(&total.scale, scale);
    } else if (Sum sum = add_up<kThreads>(weights, begin, end, total.scale); threadIdx.x == 0) {
      atomicOr(&total.infinities, sum.infinities);
      for (int limb : {0, 1}) atomicAdd(reinterpret_cast<Total*>(total.limbs + limb), sum.limbs[limb]);
    }
  }
}

__global__ __launch_bounds__(kMostGiants) void round_giants(const int32_t* values, Giants* giants, Out* output) {
  wait_for_previous_kernel();
  auto& giant = giants->runs[threadIdx.x];
  if (threadIdx.x < giants->count) output[values[giant.begin]] = giant.sum.result();
}

__global__ __launch_bounds__(kThreads) void sum_runs(int64_t count, uint32_t bins, const int32_t* values,
                                                     const Weight* weights, Giants* giants, Out* output) {
  int64_t begin = int64_t(blockIdx.x) * kThreads + threadIdx.x, end = begin;
  int32_t value = begin < count ? values[begin] : -1;
  if (uint32_t(value) < bins && (begin == 0 || values[begin - 1] != value)) {
    int64_t step = 1;
    for (; end + step < count && values[end + step] == value; step *= 2) end += step;
    end = partition_point(end + 1, min(end + step, count), [&](int64_t i) { return values[i] == value; });
  }
  if (end - begin > max(count / kMostGiants, int64_t(kLeastGiant))) {
    giants->runs[atomicAdd(&giants->count, 1)] = {begin, end};
    end = begin;
  }
  if (end > begin && end - begin <= kThreadRun) sum_run<1>(weights, begin, end, output + value);

  uint32_t lanes = __ballot_sync(kAllLanes, end - begin > kThreadRun && end - begin <= kWarpRun);
  for (; lanes; lanes &= lanes - 1) {
    int lane = __ffs(lanes) - 1;
    sum_run<kWarpSize>(weights, shuffle_from(begin, lane), shuffle_from(end, lane), output + shuffle_from(value, lane));
  }

  __shared__ int64_t long_begin, long_end;
  if (end - begin > kWarpRun) long_begin = begin, long_end = end;
  if (__syncthreads_or(end - begin > kWarpRun))
    sum_run<kThreads>(weights, long_begin, long_end, output + values[long_begin]);
}

Answer run(cudaStream_t stream, int64_t count, int64_t bins, int64_t giant_blocks, Scratch scratch,
           const int32_t* values, const Weight* weights, Out* output) {
  Giants* giants = scratch.take<Giants>(1);
  if (scratch.is_query) return scratch.size();
  bool may_have_giants = count > kLeastGiant;
  if (may_have_giants) GPUPRIMS_TRY(cudaMemsetAsync(&giants->count, 0, sizeof(giants->count), stream));
  GPUPRIMS_TRY(cudaMemsetAsync(output, 0, bins * sizeof(Out), stream));
  GPUPRIMS_TRY(launch<sum_runs>({ceil_div(count, kThreads), kThreads}, stream, count, uint32_t(bins), values, weights,
                                giants, output));
  if (!may_have_giants) return cudaSuccess;
  GPUPRIMS_TRY(launch<share_giants<true>>({giant_blocks, kThreads, 0, true}, stream, count, weights, giants));
  GPUPRIMS_TRY(launch<share_giants<false>>({giant_blocks, kThreads, 0, true}, stream, count, weights, giants));
  return launch<round_giants>({1, kMostGiants, 0, true}, stream, values, giants, output);
}

GPUPRIMS_EXPORT(run)
