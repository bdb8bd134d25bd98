// The kernels that fill tables from a Source, and write the result.
//
// A block that sees all the items of its bins writes them itself. Where several blocks share bins, they add to totals
// in global memory, which start at zero: counts to the output, and sums to scratch that a last kernel rounds.
//
// A Source has:
//   kHasRoom              see Table::add;
//   find(share)           this block's Share, if it has one;
//   for_each(share, use)  calls use(bin within the share, weight) for its items;
//   find_totals(share)    the same as `find` for a block of the last kernel.
#pragma once

#include "table.cuh"

struct Share {
  int64_t first_bin, first_total;  // in the output, and in the totals
  uint32_t bins;
  bool is_whole;
};

struct Tally {
  TableShape shape;
  Out* output;
  Total* totals;
  int64_t plane;  // the totals in each

  __device__ Total& total(const Share& share, uint32_t bin, int of_plane) const {
    if (kIsCount) return reinterpret_cast<Total*>(output)[share.first_bin + bin];
    return totals[of_plane * plane + share.first_total + bin];
  }
};

template <class Source, class Part>
__device__ void find_scales(const Source& source, const Part& share, const Table& table) {
  source.for_each(share, [&](uint32_t bin, Weight weight) { table.raise_scale(bin, weight); });
  __syncthreads();
}

template <class Source>
__global__ __launch_bounds__(kThreads, kBlocks) void share_scales(const __grid_constant__ Source source,
                                                                  const __grid_constant__ Tally tally) {
  extern __shared__ uint4 shared[];
  typename Source::Part share;
  if (!source.find(share) || share.is_whole) return;
  Table table(reinterpret_cast<uint32_t*>(shared), tally.shape, share.bins);
  table.clear();
  find_scales(source, share, table);
  wait_for_previous_kernel();
  for (uint32_t bin = threadIdx.x; bin < share.bins; bin += kThreads) {
    if (table.scales[bin]) atomicMax(&tally.total(share, bin, kScalePlane), table.scales[bin]);
  }
}

template <class Source>
__global__ __launch_bounds__(kThreads, kBlocks) void fill_tables(const __grid_constant__ Source source,
                                                                 const __grid_constant__ Tally tally) {
  extern __shared__ uint4 shared[];
  typename Source::Part share;
  if (!source.find(share)) return;
  Table table(reinterpret_cast<uint32_t*>(shared), tally.shape, share.bins);
  table.clear();
  if (kIsScaled && share.is_whole) {
    find_scales(source, share, table);
  } else if (kIsScaled) {
    wait_for_previous_kernel();
    for (uint32_t bin = threadIdx.x; bin < share.bins; bin += kThreads)
      table.scales[bin] = tally.total(share, bin, kScalePlane);
    __syncthreads();
  }
  source.for_each(share, [&](uint32_t bin, Weight weight) { table.add<Source::kHasRoom>(bin, weight); });
  __syncthreads();

  wait_for_previous_kernel();
  for (uint32_t bin = threadIdx.x; bin < share.bins; bin += kThreads) {
    bool is_empty = kIsScaled && table.scales[bin] == 0;
    if (share.is_whole) {
      tally.output[share.first_bin + bin] = is_empty ? 0 : table.sum(bin).result();
    } else if (!is_empty) {
      Sum sum = table.sum(bin);
#pragma unroll
      for (int limb = 0; limb < kLimbs; limb++) {
        if (sum.limbs[limb]) atomicAdd(&tally.total(share, bin, limb), sum.limbs[limb]);
      }
      if (sum.infinities) atomicOr(&tally.total(share, bin, kInfinityPlane), sum.infinities);
    }
  }
}

template <class Source>
__global__ __launch_bounds__(kThreads) void round_totals(const __grid_constant__ Source source,
                                                         const __grid_constant__ Tally tally) {
  wait_for_previous_kernel();
  typename Source::Part share;
  if (!source.find_totals(share)) return;
  for (uint32_t bin = threadIdx.x; bin < share.bins; bin += kThreads) {
    Sum sum{{},
            uint32_t(tally.total(share, bin, kInfinityPlane)),
            kIsScaled ? uint32_t(tally.total(share, bin, kScalePlane)) : 0};
#pragma unroll
    for (int limb = 0; limb < kLimbs; limb++) sum.limbs[limb] = tally.total(share, bin, limb);
    tally.output[share.first_bin + bin] = sum.result();
  }
}

// `total_blocks` is zero if no bins are shared. Otherwise the kernel before these has cleared the totals.
template <class Source>
cudaError_t launch_tally(cudaStream_t stream, const Source& source, const Tally& tally, int64_t blocks,
                         int64_t total_blocks) {
  Grid grid{blocks, kThreads, tally.shape.bytes(), total_blocks > 0};
  if constexpr (kIsScaled) {
    if (total_blocks) GPUPRIMS_TRY(launch<share_scales<Source>>(grid, stream, source, tally));
  }
  GPUPRIMS_TRY(launch<fill_tables<Source>>(grid, stream, source, tally));
  if constexpr (!kIsCount) {
    if (total_blocks) return launch<round_totals<Source>>({total_blocks, kThreads, 0, true}, stream, source, tally);
  }
  return cudaSuccess;
}
