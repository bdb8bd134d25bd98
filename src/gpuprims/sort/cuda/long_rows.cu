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

Status run(cudaStream_t stream, const Traits::Order& order, const SampleSortSizes& sizes, Scratch scratch, Bits* keys,
           void* payload, const void* /*offsets*/, Bits* sorted_keys, void* sorted_values, bool* needs_wide_sort) {
  Params params = Params::lay_out(order, sizes, 0, scratch, keys, payload, sorted_keys, sorted_values);
  params.queues_rows = true;
  params.needs_wide_sort = needs_wide_sort;
  if (scratch.is_query) return scratch.size();
  GPUPRIMS_TRY(clear_progress(params.progress, stream));
  return launch_sample_sort(params, stream);
}
