// An interpolation sort of each row by one block, at any strides. It reads and writes each item once, and no block
// waits for another. block/sort.cuh describes its steps, and why it is deterministic.
#include <gpuprims/block/sort.cuh>

#include "rows.cuh"

using namespace gpuprims;
using namespace gpuprims::sort;
PARAMETERS

using Traits = SortTraits<Bits, kIsFloat, Value, kValueKind>;
using Arrays = Traits::Arrays;
using RowSort = BlockSort<Traits>;
using Stride = std::conditional_t<kIsStrided, int64_t, UnitStride>;
static_assert(kItemsPerThread == kSortItemsPerThread && kItemWords == Traits::Item::kWords);
static_assert(RowSort::shared_bytes(kMaxThreads) <= kSharedLimit);

__global__ __launch_bounds__(kMaxThreads) void sort_block_rows(Traits::Order order, Rows rows, int64_t rows_ahead,
                                                               Arrays from, Arrays to) {
  extern __shared__ uint4 shared[];
  if (!kIsStrided && threadIdx.x == 0 && blockIdx.x + rows_ahead < rows.count) {
    prefetch(from.keys + rows.start(blockIdx.x + rows_ahead).of_keys, int(rows.length * sizeof(Bits)));
  }
  Rows::Start start = rows.start(blockIdx.x);
  RowSort::SortRange<Stride> row{
      start.of_keys, start.of_others, Stride(rows.item_stride), Stride(rows.inner.value), int(rows.length), 0};
  RowSort::sort(order, from, to, row, shared);
}

Status run(cudaStream_t stream, const Traits::Order& order, const Rows& rows, int64_t rows_ahead,
           bool has_wide_positions, Bits* keys, void* payload, const void* /*offsets*/, Bits* sorted_keys,
           void* sorted_values) {
  int threads = int(ceil_div(rows.length, kSortItemsPerWarp)) * kWarpSize;
  Grid grid{rows.count, threads, RowSort::shared_bytes(threads)};
  return launch<sort_block_rows>(grid, stream, order, rows, rows_ahead, Arrays{keys, payload},
                                 Arrays{sorted_keys, sorted_values, has_wide_positions});
}
