// Notes whether values need a sort, and narrows int64 ones to int32 for it. It reads them at most once, and no block
// waits for another. Clamping keeps their order, and keeps a value that is out of range from wrapping into range.
#pragma once

#include <gpuprims/block/tile.cuh>

namespace gpuprims::bincount {

constexpr int kCheckThreads = 512, kCheckThreadItems = 8, kCheckTileItems = kCheckThreads * kCheckThreadItems;

template <class Value>
__global__ __launch_bounds__(kCheckThreads) void check_order(int64_t count, int64_t bins, const Value* values,
                                                             int32_t* keys, volatile bool* needs_sort) {
  constexpr bool kNarrows = sizeof(Value) > sizeof(int32_t);
  bool is_known = *needs_sort;
  if (is_known && !kNarrows) return;
  int64_t first = int64_t(blockIdx.x) * kCheckTileItems;
  WarpStripedTile<kCheckThreadItems> tile(int(min(count - first, int64_t(kCheckTileItems))));
  auto key_of = [&](Value value) { return int32_t(kNarrows ? clamp(int64_t(value), -1, bins) : value); };
  Value own[kCheckThreadItems] = {};
  tile.load(values + first, own);
  bool descends = false;
  tile.for_items([&](int i) {
    int64_t at = first + tile.place(i);
    descends |= key_of(values[at - (at > 0)]) > key_of(own[i]);
  });
  if (kNarrows) tile.for_items([&](int i) { keys[first + tile.place(i)] = key_of(own[i]); });
  if (descends && !is_known) *needs_sort = true;
}

// `keys` holds the values, unless `wide_values` are given.
inline cudaError_t launch_order_check(cudaStream_t stream, int64_t count, int64_t bins, const int64_t* wide_values,
                                      int32_t* keys, bool* needs_sort) {
  Grid grid{ceil_div(count, kCheckTileItems), kCheckThreads};
  GPUPRIMS_TRY(cudaMemsetAsync(needs_sort, 0, sizeof(bool), stream));
  if (wide_values) return launch<check_order<int64_t>>(grid, stream, count, bins, wide_values, keys, needs_sort);
  return launch<check_order<int32_t>>(grid, stream, count, bins, keys, keys, needs_sort);
}

}  // namespace gpuprims::bincount
