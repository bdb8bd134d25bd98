// The offsets of group_by, by a binary search of the sorted ids for each group. Neighbouring threads search
// neighbouring ids, so most steps hit a cache.
#include <gpuprims/offsets.cuh>

using namespace gpuprims;
PARAMETERS

constexpr int kThreads = 256;

// Ids are unsigned, so the negative ones, which lie at the end, count as large.
__global__ __launch_bounds__(kThreads) void find_offsets(int64_t count, int64_t groups, const Bits* ids,
                                                         Offset* offsets) {
  int64_t group = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (group <= groups)
    offsets[group] = partition_point(int64_t(0), count, [&](int64_t i) { return ids[i] < Bits(group); });
}

Answer run(cudaStream_t stream, int64_t count, int64_t groups, const Bits* ids, Offset* offsets) {
  return launch<find_offsets>({groups / kThreads + 1, kThreads}, stream, count, groups, ids, offsets);
}

GPUPRIMS_EXPORT(run)
