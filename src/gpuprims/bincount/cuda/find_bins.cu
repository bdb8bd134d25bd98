// Writes each item's bin among a histogram's edges, or -1. It reads the items once, and no block waits for another.
#include <gpuprims/block/tile.cuh>

#include "binning.cuh"

using namespace gpuprims;
PARAMETERS

constexpr int kThreadItems = 8, kTileItems = kThreads * kThreadItems;

__global__ __launch_bounds__(kThreads) void find_bins(int64_t count, uint32_t bins, const Value* values,
                                                      const Edge* edges, uint32_t* output) {
  int64_t first = int64_t(blockIdx.x) * kTileItems;
  WarpStripedTile<kThreadItems> tile(int(min(count - first, int64_t(kTileItems))));
  Value own[kThreadItems] = {};
  tile.load(values + first, own);
  auto binning = bincount::Binning<Edge>::of(edges, bins);
  if (bins < kTileItems) binning.measure_error();  // more edges would cost more than the searches that they save
  tile.for_items([&](int i) { output[first + tile.place(i)] = binning.bin_of(own[i]); });
}

cudaError_t run(cudaStream_t stream, int64_t count, int64_t bins, const Value* values, const Edge* edges,
                uint32_t* output) {
  return launch<find_bins>({ceil_div(count, kTileItems), kThreads}, stream, count, uint32_t(bins), values, edges,
                           output);
}
