// Sorts rows of up to a warp's items, many to a block, in place of any strides; short_sort.cuh has the method.
#include <gpuprims/launch.cuh>

using namespace gpuprims;
PARAMETERS

#include "short_sort.cuh"

using Stride = std::conditional_t<kIsStrided, int64_t, Adjacent>;
constexpr int kBlockItems = kThreads * kThreadItems, kTileBytes = ItemTile::bytes(kBlockItems);

__global__ __launch_bounds__(kThreads, kBlocks) void sort_rows(Order order, Rows rows, int length_bits, Arrays from,
                                                               Arrays to) {
  extern __shared__ uint4 shared[];
  Span* spans = reinterpret_cast<Span*>(shared + kTileBytes / sizeof(uint4));
  int block_rows = kBlockItems >> length_bits;
  int64_t first_row = int64_t(blockIdx.x) * block_rows;
  int count = int(min(rows.count - first_row, int64_t(block_rows)));
  for (int i = threadIdx.x; i < count; i += kThreads) {
    Rows::Start start = rows.start(first_row + i);
    spans[i] = {Index(start.of_keys), Index(start.of_others), uint32_t(rows.length - 1), 0};
  }
  __syncthreads();
  sort_spans<kThreads>(order, from, to, spans, count, length_bits, Stride(rows.item_stride), Stride(rows.inner.value),
                       ItemTile{reinterpret_cast<uint32_t*>(shared)});
}

Answer run(cudaStream_t stream, const Order& order, const Rows& rows, bool has_wide_positions, Bits* keys,
           void* payload, const void* /*offsets*/, Bits* sorted_keys, void* sorted_cargo) {
  int length_bits = kLeastLengthBits;
  while (1 << length_bits < rows.length) length_bits++;
  int block_rows = kBlockItems >> length_bits;
  Grid grid{ceil_div(rows.count, block_rows), kThreads, kTileBytes + block_rows * int(sizeof(Span))};
  return launch<sort_rows>(grid, stream, order, rows, length_bits, Arrays{keys, payload},
                           Arrays{sorted_keys, sorted_cargo, has_wide_positions});
}

GPUPRIMS_EXPORT(run)
