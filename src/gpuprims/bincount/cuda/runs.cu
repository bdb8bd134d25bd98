// Sums weights into more bins than there are items, once the items are sorted by bin.
//
// Each run of equal values is summed where it starts, by a thread, a warp or a block as its length asks. They read it
// twice and form the scaled sum of table.cuh, so the order within a run does not matter.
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

template <int kTeam>
__device__ void sum_run(const Weight* weights, int64_t begin, int64_t end, Out* bin) {
  auto for_each = [&](auto use) {
    constexpr int kAtOnce = kTeam == 1 ? 1 : 8;
    for (int64_t first = begin + threadIdx.x % kTeam; first < end; first += kAtOnce * kTeam) {
      Weight own[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) own[i] = first + i * kTeam < end ? weights[first + i * kTeam] : Weight();
#pragma unroll
      for (Weight weight : own) use(convert<double>(weight));
    }
  };
  Sum sum{};
  for_each([&](double weight) { sum.scale = max(sum.scale, exponent_of(weight)); });
  sum.scale = combine<kTeam>(sum.scale, [](uint32_t scale) { return max_in_warp(scale); });
  for_each([&](double weight) {
    if (!isfinite(weight)) sum.infinities |= infinities_of(weight);
    int64_t units = units_of(weight, sum.scale);
    sum.limbs[0] += uint32_t(units), sum.limbs[1] += units >> 32;
  });
  sum.infinities = combine<kTeam>(sum.infinities, [](uint32_t bits) { return __reduce_or_sync(kAllLanes, bits); });
  for (int limb : {0, 1}) sum.limbs[limb] = combine<kTeam>(sum.limbs[limb], sum_in_warp);
  if (threadIdx.x % kTeam == 0) *bin = sum.result();
}

__global__ __launch_bounds__(kThreads) void sum_runs(int64_t count, uint32_t bins, const int32_t* values,
                                                     const Weight* weights, Out* output) {
  int64_t begin = int64_t(blockIdx.x) * kThreads + threadIdx.x, end = begin;
  int32_t value = begin < count ? values[begin] : -1;
  if (uint32_t(value) < bins && (begin == 0 || values[begin - 1] != value)) {
    int64_t step = 1;
    for (; end + step < count && values[end + step] == value; step *= 2) end += step;
    end = partition_point(end + 1, min(end + step, count), [&](int64_t i) { return values[i] == value; });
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

Answer run(cudaStream_t stream, int64_t count, int64_t bins, const int32_t* values, const Weight* weights,
           Out* output) {
  GPUPRIMS_TRY(cudaMemsetAsync(output, 0, bins * sizeof(Out), stream));
  return launch<sum_runs>({ceil_div(count, kThreads), kThreads}, stream, count, uint32_t(bins), values, weights,
                          output);
}

GPUPRIMS_EXPORT(run)
