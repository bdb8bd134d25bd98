// Narrows values to int32 for a sort, and notes whether they need one. It reads them at most once, and no block waits
// for another. Clamping keeps their order, and keeps a value that is out of range from wrapping into range.
#include <gpuprims/block/tile.cuh>

using namespace gpuprims;
PARAMETERS

constexpr int kThreadItems = 8, kTileItems = kThreads * kThreadItems;
constexpr bool kNarrows = !std::is_same_v<Value, int32_t>;

__global__ __launch_bounds__(kThreads) void check_order(int64_t count, int64_t bins, const Value* values, int32_t* keys,
                                                        volatile bool* needs_sort) {
  bool is_known = *needs_sort;
  if (is_known && !kNarrows) return;
  int64_t first = int64_t(blockIdx.x) * kTileItems;
  WarpStripedTile<kThreadItems> tile(int(min(count - first, int64_t(kTileItems))));
  auto key_of = [&](Value value) { return kNarrows ? int32_t(clamp(int64_t(value), -1, bins)) : int32_t(value); };
  Value own[kThreadItems] = {};
  tile.load(values + first, own);
  bool descends = false;
  tile.for_items([&](int i) {
    int64_t at = first + tile.place(i);
    descends |= key_of(values[at - (at > 0)]) > key_of(own[i]);
  });
  if (kNarrows) tile.for_items([&](int i) { keys[first + tile.place(i)] = key_of(own[i]); });
  if (descends && !is_known) *needs_sort = true;
}

cudaError_t run(cudaStream_t stream, int64_t count, int64_t bins, const Value* values, int32_t* keys,
                bool* needs_sort) {
  GPUPRIMS_TRY(cudaMemsetAsync(needs_sort, 0, sizeof(bool), stream));
  return launch<check_order>({ceil_div(count, kTileItems), kThreads}, stream, count, bins, values, keys, needs_sort);
}
