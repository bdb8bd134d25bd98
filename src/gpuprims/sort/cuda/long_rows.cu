// An MSD sample sort of rows that are too long for a block, and whose items are adjacent. sample_sort.cuh describes its
// passes, why it cannot deadlock and why it is deterministic.
#include "sample_sort.cuh"

using namespace gpuprims;
using namespace gpuprims::sort;
PARAMETERS

using Traits = SortTraits<Bits, kIsFloat, Value, kValueKind, kNarrows>;
using Config = SampleSortConfig<Traits, Index, kThreads, kBlocksPerSm, kTileItemsPerThread, kDigits, kSectorItems,
                                kMaxSamples, kMaxLeafThreads>;
using Params = SampleSortParams<Config>;
static_assert(kItemsPerThread == kSortItemsPerThread && kItemWords == Traits::Item::kWords);

__device__ inline Bucket<Index> whole_row(const Params& params, uint32_t row) {
  Bucket<Index> bucket{Index(row * params.sizes.length), Index(params.sizes.length), kInput, 0};
  bucket.first_chunk = row * bucket.chunks();
  return bucket;
}

// Looks at a few int64 keys of the first row. All threads must call it.
__device__ inline bool finds_wide_key(const Params& params) {
  int64_t key =
      reinterpret_cast<const int64_t*>(params.buffers[kInput].keys)[params.sizes.length / kThreads * threadIdx.x];
  return __syncthreads_or(key != int32_t(key));
}

// Queues all the rows, and is the first round's sample phase: a block for each row of its batch.
__global__ __launch_bounds__(kThreads, kBlocksPerSm) void sample_rows(const __grid_constant__ Params params) {
  uint32_t rows = uint32_t(params.sizes.rows), thread = blockIdx.x * kThreads + threadIdx.x;
  if (thread == 0) {
    *params.progress = {{uint64_t(whole_row(params, rows).first_chunk) << 32 | rows},
                        {first_round_of_rows(params.sizes)}};
  }
  for (uint32_t row = thread; row < rows; row += gridDim.x * kThreads) params.work.queued(row) = whole_row(params, row);
  if (kNarrows && blockIdx.x == 0) {
    bool is_wide = finds_wide_key(params);
    if (threadIdx.x == 0) *params.needs_wide_sort = is_wide;
    if (is_wide) return;
  }
  if (!kNarrows && params.needs_wide_sort && !*params.needs_wide_sort) return;
  SampleSort<Config>::fit_splitter(params, whole_row(params, blockIdx.x), blockIdx.x);
}

Status run(cudaStream_t stream, const Traits::Order& order, const SampleSortSizes& sizes, Scratch scratch, Bits* keys,
           void* payload, const void* /*offsets*/, Bits* sorted_keys, void* sorted_values, bool* needs_wide_sort) {
  Params params = Params::lay_out(order, sizes, 0, scratch, keys, payload, sorted_keys, sorted_values);
  params.needs_wide_sort = needs_wide_sort;
  if (scratch.is_query) return scratch.size();
  Grid grid{first_round_of_rows(sizes).buckets, kThreads, sizeof(Config::Fit::Storage)};
  GPUPRIMS_TRY(launch<sample_rows>(grid, stream, params));
  return launch_sample_sort(params, SampleSort<Config>::kCount, stream);
}
