// The kernels of a privatised histogram: each block accumulates a window of bins in shared memory, and then merges it.
//
// A block that sees all the items of its bins writes their results itself. Where several blocks have the same bins,
// they merge them with integer atomics into global accumulators, which start at zero. For counts those are the output.
// For sums they are scratch, which a last kernel rounds. Scaled sums read their items twice, first to find the scales.
//
// Wide weights may first try exact sums, in one read. A weight that those cannot hold sets `needs_scales`. The kernels
// of the scaled sums follow, and exit at once unless it is set.
//
// No block waits for another: the passes are separate kernels. All additions are of integers, so the result does not
// depend on their order, or on how the items were divided among blocks.
//
// A Source gives each block its items. It has:
//   BlockSlice                 a BlockBins, extended with whatever locates the block's items;
//   kSkipsRangeCheck           as in SharedHistogram::add;
//   find_slice(slice)          fills in this block's slice, and returns whether it has one;
//   for_each(slice, use)       calls use(bin within the window, weight) for each item of the slice;
//   find_global_bins(slice)    the same as find_slice, for a kernel that visits each global accumulator once.
#pragma once

#include "shared_histogram.cuh"

namespace gpuprims::bincount {

// The window of bins that a block works on.
struct BlockBins {
  int64_t first_bin, first_global;  // its start in the output, and among the global accumulators
  uint32_t bins;
  bool is_exclusive;  // no other block has items for these bins
};

template <class SumType, class OutType, int kBlockThreads, int kMinBlocksPerSm>
struct HistogramParams {
  using Sum = SumType;
  using Out = OutType;
  using Histogram = SharedHistogram<Sum, kBlockThreads>;
  static constexpr int kThreads = kBlockThreads, kBlocksPerSm = kMinBlocksPerSm;

  HistogramShape shape;
  Out* output;
  GlobalWord* global_words;
  int64_t plane_size;
  bool* needs_scales = nullptr;

  __device__ bool is_needless() const { return Sum::kIsScaled && needs_scales && !*needs_scales; }

  __device__ GlobalWord& global(const BlockBins& window, uint32_t bin, int plane) const {
    if (Sum::kIsCount) return reinterpret_cast<GlobalWord*>(output)[window.first_bin + bin];
    return global_words[plane * plane_size + window.first_global + bin];
  }
};

// Calls __syncthreads(), so all threads must call it.
template <class Source, class Histogram>
__device__ void find_scales(const Source& source, const typename Source::BlockSlice& slice,
                            const Histogram& histogram) {
  source.for_each(slice, [&](uint32_t bin, auto weight) { histogram.raise_scale(bin, weight); });
  __syncthreads();
}

template <class Source, class Params>
__global__ __launch_bounds__(Params::kThreads,
                             Params::kBlocksPerSm) void find_global_scales(const __grid_constant__ Source source,
                                                                           const __grid_constant__ Params params) {
  extern __shared__ uint4 shared[];
  if (params.is_needless()) return wait_for_previous_kernel();
  typename Source::BlockSlice slice;
  if (!source.find_slice(slice) || slice.is_exclusive) return;
  typename Params::Histogram histogram(reinterpret_cast<uint32_t*>(shared), params.shape, slice.bins);
  histogram.clear();
  find_scales(source, slice, histogram);
  wait_for_previous_kernel();
  for (uint32_t bin = threadIdx.x; bin < slice.bins; bin += Params::kThreads) {
    if (histogram.scales[bin]) atomicMax(&params.global(slice, bin, Params::Sum::kScalePlane), histogram.scales[bin]);
  }
}

template <class Source, class Params>
__global__ __launch_bounds__(Params::kThreads,
                             Params::kBlocksPerSm) void accumulate_histograms(const __grid_constant__ Source source,
                                                                              const __grid_constant__ Params params) {
  using Sum = typename Params::Sum;
  extern __shared__ uint4 shared[];
  if (params.is_needless()) return wait_for_previous_kernel();
  typename Source::BlockSlice slice;
  if (!source.find_slice(slice)) return;
  typename Params::Histogram histogram(reinterpret_cast<uint32_t*>(shared), params.shape, slice.bins);
  histogram.clear();

  // Find the scales, or load those that all of these bins' blocks have found.
  if (Sum::kIsScaled && slice.is_exclusive) {
    find_scales(source, slice, histogram);
  } else if (Sum::kIsScaled) {
    wait_for_previous_kernel();
    for (uint32_t bin = threadIdx.x; bin < slice.bins; bin += Params::kThreads) {
      histogram.scales[bin] = params.global(slice, bin, Sum::kScalePlane);
    }
    __syncthreads();
  }

  // Accumulate in shared memory.
  bool holds_all = true;
  source.for_each(slice, [&](uint32_t bin, auto weight) {
    holds_all &= histogram.template add<Source::kSkipsRangeCheck>(bin, weight);
  });
  if (!holds_all) *params.needs_scales = true;
  __syncthreads();

  // Write the results, or merge into the global accumulators.
  wait_for_previous_kernel();
  for (uint32_t bin = threadIdx.x; bin < slice.bins; bin += Params::kThreads) {
    bool is_empty = Sum::kIsScaled && histogram.scales[bin] == 0;
    if (slice.is_exclusive) {
      params.output[slice.first_bin + bin] =
          is_empty ? 0 : histogram.sum_replicas(bin).template round<typename Params::Out>();
    } else if (!is_empty) {
      Sum sum = histogram.sum_replicas(bin);
#pragma unroll
      for (int limb = 0; limb < Sum::kLimbs; limb++) {
        if (sum.limbs[limb]) atomicAdd(&params.global(slice, bin, limb), sum.limbs[limb]);
      }
      if (sum.infinities) atomicOr(&params.global(slice, bin, Sum::kInfinityPlane), sum.infinities);
    }
  }
}

template <class Source, class Params>
__global__ __launch_bounds__(Params::kThreads) void round_global_sums(const __grid_constant__ Source source,
                                                                      const __grid_constant__ Params params) {
  using Sum = typename Params::Sum;
  wait_for_previous_kernel();
  typename Source::BlockSlice slice;
  if (params.is_needless() || !source.find_global_bins(slice)) return;
  for (uint32_t bin = threadIdx.x; bin < slice.bins; bin += Params::kThreads) {
    Sum sum{{},
            uint32_t(params.global(slice, bin, Sum::kInfinityPlane)),
            Sum::kIsScaled ? uint32_t(params.global(slice, bin, Sum::kScalePlane)) : 0};
#pragma unroll
    for (int limb = 0; limb < Sum::kLimbs; limb++) sum.limbs[limb] = params.global(slice, bin, limb);
    params.output[slice.first_bin + bin] = sum.template round<typename Params::Out>();
  }
}

// `global_blocks` blocks visit the global accumulators. Unless it is zero, the previous kernel must have cleared them.
template <class Source, class Params>
cudaError_t launch_histogram(cudaStream_t stream, const Source& source, const Params& params, int64_t blocks,
                             int64_t global_blocks) {
  Grid grid{blocks, Params::kThreads, Params::Histogram::bytes(params.shape), global_blocks > 0};
  if constexpr (Params::Sum::kIsScaled) {
    if (global_blocks) GPUPRIMS_TRY((launch<find_global_scales<Source, Params>>(grid, stream, source, params)));
  }
  GPUPRIMS_TRY((launch<accumulate_histograms<Source, Params>>(grid, stream, source, params)));
  if constexpr (!Params::Sum::kIsCount) {
    Grid rounding_grid{global_blocks, Params::kThreads, 0, true};
    if (global_blocks) return launch<round_global_sums<Source, Params>>(rounding_grid, stream, source, params);
  }
  return cudaSuccess;
}

}  // namespace gpuprims::bincount
