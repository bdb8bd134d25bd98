// Sorts each row with one block, in place of any strides; block_sort.cuh has the method.
#include <gpuprims/launch.cuh>

using namespace gpuprims;
PARAMETERS

#include "block_sort.cuh"

using Stride = std::conditional_t<kIsStrided, int64_t, Adjacent>;

__global__ __launch_bounds__(kMostThreads) void sort_rows(Order order, Rows rows, int64_t rows_ahead, Arrays from,
                                                          Arrays to) {
  extern __shared__ uint4 shared[];
  if (!kIsStrided && threadIdx.x == 0 && blockIdx.x + rows_ahead < rows.count) {
    prefetch(from.keys + rows.start(blockIdx.x + rows_ahead).of_keys, int(rows.length * sizeof(Bits)));
  }
  Rows::Start start = rows.start(blockIdx.x);
  Stretch<Stride> row{
      start.of_keys, start.of_others, Stride(rows.item_stride), Stride(rows.inner.value), int(rows.length), 0};
  sort_in_block(order, from, to, row, shared);
}

Answer run(cudaStream_t stream, const Order& order, const Rows& rows, int64_t rows_ahead, bool has_wide_positions,
           Bits* keys, void* payload, const void* /*offsets*/, Bits* sorted_keys, void* sorted_cargo) {
  static_assert(BlockSortMemory::bytes(kMostThreads) <= kSharedLimit);
  int threads = int(ceil_div(rows.length, kWarpItems)) * kWarpSize;
  return launch<sort_rows>({rows.count, threads, BlockSortMemory::bytes(threads)}, stream, order, rows, rows_ahead,
                           Arrays{keys, payload}, Arrays{sorted_keys, sorted_cargo, has_wide_positions});
}

GPUPRIMS_EXPORT(run)
