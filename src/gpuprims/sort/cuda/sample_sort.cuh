// An MSD sample sort of rows or segments of any length, in one persistent kernel.
//
// Each round takes a batch of the buckets that are too long for a block, and partitions them all, in three phases:
//
//   sample     fit each bucket's splitter; beside that, sort the leaves that the last round made
//   count      count each bucket's digits
//   scatter    move the items to the other copy, and queue the new buckets
//
// For whole rows, the first sample phase is a small kernel of its own, which also sets up the work queue.
//
// A leaf is a bucket that fits a block. Large sorts defer most leaves to two later kernels, whose blocks suit them. A
// round reads the keys twice and the values once, and writes both once; a leaf is read and written once more. Two
// rounds serve 3e8 keys of a smooth distribution, whatever their width. Where interpolation would leave the buckets
// uneven, the sample's quantiles are searched instead, so the rounds grow with the logarithm of the length on any keys.
// Frequent keys cost more rounds for their own items only, and each of those narrows their bucket's range. A bucket
// with a digit for every key is scattered straight to the result.
//
// Blocks wait only between phases, which cannot deadlock (see device/phases.cuh). The buckets depend on a random
// sample, but the result does not: with values every partition is stable, and without them equal keys are equal bits.
#pragma once

#include "partition_pass.cuh"

namespace gpuprims::sort {

template <class Config>
struct SampleSort {
  using Params = SampleSortParams<Config>;
  using Pass = PartitionPass<Config>;
  using Traits = typename Config::Traits;
  using Index = typename Config::Index;
  using Fit = typename Config::Fit;
  using LeafSort = BlockSort<Traits>;

  enum Step { kSample, kCount, kScatter, kSteps };

  static constexpr int kSharedBytes = std::max<int>(
      {sizeof(typename Pass::Storage), sizeof(typename Fit::Storage), LeafSort::shared_bytes(Config::kThreads)});
  static_assert(kSharedBytes + sizeof(Round) + sizeof(Task) <= kSharedLimit &&
                LeafSort::shared_bytes(Config::kMaxLeafThreads) <= kSharedLimit);

  // It must be called in the sample phase, in which the work queue does not grow.
  __device__ static Round begin_round(const Params& params, uint32_t number) {
    Round last = params.progress->rounds[(number + 1) % 2];
    uint32_t queued = uint32_t(params.work.totals->queued), leaves = params.work.totals->leaves;
    uint32_t first = last.first_bucket + last.buckets;
    return {number, first, min(queued - first, uint32_t(params.sizes.max_batch)), last.end_leaf, leaves, queued == 1};
  }

  // Returns whether another phase follows.
  __device__ static bool run_step(const Params& params, const Round& round, uint32_t step, uint32_t task) {
    extern __shared__ uint4 shared[];
    auto& storage = *reinterpret_cast<typename Pass::Storage*>(shared);
    if (step == kSample) {
      if (task == 0 && threadIdx.x == 0) params.progress->rounds[round.number % 2] = round;
      for (int number = task; number < round.buckets; number += gridDim.x)
        fit_out_of_line(params, params.work.queued(round.first_bucket + number), number);
      sort_leaves(params, round, task);
      return round.buckets > 0;
    }
    if (step == kCount) {
      Pass::count(params, round, task, storage);
      return true;
    }
    if (Traits::kNarrows && params.work.totals->has_wide_key) return false;
    Pass::scatter(params, round, task, storage);
    // One exact partition of the whole input needs no further phase to learn that nothing is left.
    return !(round.is_whole_input && params.tables->splitter.is_final());
  }

  // `number` is the bucket's place in its batch. All threads must call it.
  __device__ static void fit_splitter(const Params& params, Bucket<Index> bucket, int number) {
    extern __shared__ uint4 shared[];
    Fit::fit(params.order, params.source_of(bucket), bucket.begin, bucket.count, goal_for(bucket.count, params.sizes),
             *reinterpret_cast<typename Fit::Storage*>(shared), params.tables[number]);
  }

  __device__ static void sort_leaf(const Params& params, const Bucket<Index>& leaf) {
    extern __shared__ uint4 shared[];
    using Value = typename Traits::Value;
    using SortRange = typename LeafSort::template SortRange<UnitStride>;
    Value position =
        Traits::kHasPositions && leaf.buffer == kInput ? Value(leaf.begin % Index(params.sizes.length)) : 0;
    SortRange range{int64_t(leaf.begin), int64_t(leaf.begin), {}, {}, int(leaf.count), position};
    LeafSort::sort(params.order, params.source_of(leaf), params.result, range, shared);
  }

  __device__ static void prefetch_leaf(const Params& params, Bucket<Index> leaf) {
    Pass::prefetch_items(params.source_of(leaf), leaf.begin, leaf.count);
  }

 private:
  static constexpr int kThreads = Config::kThreads;
  static constexpr bool kDefersLeaves = Config::kMaxLeafThreads > 0;
  static constexpr int kMinDigits = 4, kMaxDigits = Config::BlockPartition::kUsableDigits;

  __device__ static SplitterGoal goal_for(Index count, const SampleSortSizes& sizes) {
    float max_leaf = max(Config::kBlockItems, int(sizes.deferred[1].threads) * kSortItemsPerThread);
    bool needs_two_levels = count > 0.65f * kMaxDigits * max_leaf;  // the factor leaves room for the sample's noise
    // As many digits as give leaves at once. For two levels, about the square root of that: fewer make longer runs.
    float leaves = float(count) / sizes.leaf_items;
    float digits = clamp(ceilf(needs_two_levels ? 1.25f * sqrtf(leaves) : leaves), kMinDigits, kMaxDigits);
    // Quantiles are noisy, and a leaf should still fit its block, of the small kind where there are two.
    float searched_digits =
        needs_two_levels ? digits
                         : clamp(fmaxf(2.4f * count / max_leaf, kDefersLeaves ? 1.4f * leaves : 0), digits, kMaxDigits);
    float max_share = needs_two_levels ? 3 / digits : max_leaf / count;
    // Keys alone take a further round sooner than a search, as long as this one divides them well.
    if (kDefersLeaves && !Traits::kHasValues) max_share = fmaxf(max_share, fminf(8 * max_share, 1.0f / 8));
    // A further round takes a small sort as long for a few keys as for all of them.
    return {uint32_t(digits), uint32_t(searched_digits), needs_two_levels, max_share,
            kDefersLeaves ? 1.0f / 16 : 1.0f / 1024};
  }

  // A small sort seldom gets here, and is 3 us faster on an H200 if this is not amid the code that it runs.
  __device__ __noinline__ static void fit_out_of_line(const Params& params, Bucket<Index> bucket, int number) {
    fit_splitter(params, bucket, number);
  }

  // The highest tasks take the first leaves, because the lowest have just drawn samples.
  __device__ static void sort_leaves(const Params& params, const Round& round, uint32_t task) {
    for (uint32_t number = round.first_leaf + gridDim.x - 1 - task; number < round.end_leaf; number += gridDim.x) {
      if (threadIdx.x == kThreads - 1 && number + gridDim.x < round.end_leaf) {
        prefetch_leaf(params, params.work.leaf(number + gridDim.x));
      }
      sort_leaf(params, params.work.leaf(number));
    }
  }
};

template <class Config>
__global__ __launch_bounds__(Config::kThreads, Config::kBlocksPerSm) void sample_sort(
    const __grid_constant__ SampleSortParams<Config> params, uint32_t first_phase) {
  using Sort = SampleSort<Config>;
  constexpr bool kNarrows = Config::Traits::kNarrows;
  __shared__ Round round;  // in registers it would make the scatter spill
  if (params.needs_wide_sort) {
    wait_for_previous_kernel();
    if (__syncthreads_or(*params.needs_wide_sort == kNarrows)) return;
  }
  if (threadIdx.x == 0) round = first_phase > 0 ? first_round_of_rows(params.sizes) : Round{~0u};
  params.progress->tasks.run_phases([&](const Task& task) {
    uint32_t phase = first_phase + task.phase, number = phase / Sort::kSteps, step = phase % Sort::kSteps;
    // Volatile, or the compiler would have every thread read it while thread 0 writes.
    if (threadIdx.x == 0 && static_cast<volatile Round&>(round).number != number) {
      round = step == Sort::kSample ? Sort::begin_round(params, number) : params.progress->rounds[number % 2];
    }
    __syncthreads();
    return Sort::run_step(params, round, step, task.index);
  });
  if (kNarrows && threadIdx.x == 0 && params.work.totals->has_wide_key) *params.needs_wide_sort = true;
}

template <class Config>
__global__ __launch_bounds__(Config::kMaxLeafThreads) void sort_deferred_leaves(
    const __grid_constant__ SampleSortParams<Config> params, int leaf_class) {
  constexpr int kSmallLeavesAhead = 96;  // that are prefetched; measured on an H100
  wait_for_previous_kernel();
  const auto* leaves = params.work.deferred[leaf_class].leaves;
  uint32_t count = min(params.work.totals->deferred[leaf_class], params.work.deferred[leaf_class].capacity),
           ahead = leaf_class ? gridDim.x : kSmallLeavesAhead;
  for (uint32_t number = blockIdx.x; number < count; number += gridDim.x) {
    auto leaf = leaves[number];
    if (threadIdx.x == blockDim.x - 1 && number + ahead < count) {
      SampleSort<Config>::prefetch_leaf(params, leaves[number + ahead]);
    }
    SampleSort<Config>::sort_leaf(params, leaf);
  }
}

// An earlier kernel must have set up the progress and the work queue, for a start at `first_phase` of the first round.
template <class Config>
cudaError_t launch_sample_sort(const SampleSortParams<Config>& params, uint32_t first_phase, cudaStream_t stream) {
  Grid grid{params.sizes.blocks, Config::kThreads, SampleSort<Config>::kSharedBytes, true};
  GPUPRIMS_TRY(launch<sample_sort<Config>>(grid, stream, params, first_phase));
  if constexpr (Config::kMaxLeafThreads > 0) {
    for (int leaf_class = 0; leaf_class < kLeafClasses; leaf_class++) {
      int threads = int(params.sizes.deferred[leaf_class].threads);
      int shared_bytes = SampleSort<Config>::LeafSort::shared_bytes(threads);
      Grid leaf_grid{params.sizes.deferred[leaf_class].blocks, threads, shared_bytes, true};
      GPUPRIMS_TRY(launch<sort_deferred_leaves<Config>>(leaf_grid, stream, params, leaf_class));
    }
  }
  return cudaSuccess;
}

}  // namespace gpuprims::sort
