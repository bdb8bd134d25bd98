// A sorting network for rows of up to a warp's items, many to a block, at any strides; see warp/sort.cuh. It reads each
// item from memory once and writes it once. No block waits for another, and no step depends on timing.
#include <gpuprims/warp/sort.cuh>

#include "rows.cuh"

using namespace gpuprims;
using namespace gpuprims::sort;
PARAMETERS

using Traits = SortTraits<Bits, kIsFloat, Value, kValueKind>;
using Arrays = Traits::Arrays;
using RowSort = WarpSort<Traits, Index>;
using Stride = std::conditional_t<kIsStrided, int64_t, UnitStride>;
static_assert(kItemsPerThread == kSortItemsPerThread && kItemWords == Traits::Item::kWords);

constexpr int kBlockItems = kThreads * kItemsPerThread, kItemBytes = SharedItems<Traits::Item>::bytes(kBlockItems);

__global__ __launch_bounds__(kThreads, kBlocksPerSm) void sort_short_rows(Traits::Order order, Rows rows,
                                                                          int length_bits, Arrays from, Arrays to) {
  extern __shared__ uint4 shared[];
  auto* segments = reinterpret_cast<RowSort::Segment*>(shared + kItemBytes / sizeof(uint4));
  int block_rows = kBlockItems >> length_bits;
  int64_t first_row = int64_t(blockIdx.x) * block_rows;
  int count = int(min(rows.count - first_row, int64_t(block_rows)));
  for (int i = threadIdx.x; i < count; i += kThreads) {
    Rows::Start start = rows.start(first_row + i);
    segments[i] = {Index(start.of_keys), Index(start.of_others), uint32_t(rows.length - 1), 0};
  }
  __syncthreads();
  RowSort::sort<kThreads>(order, from, to, segments, count, length_bits, Stride(rows.item_stride),
                          Stride(rows.inner.value), {reinterpret_cast<uint32_t*>(shared)});
}

Status run(cudaStream_t stream, const Traits::Order& order, const Rows& rows, bool has_wide_positions, Bits* keys,
           void* payload, const void* /*offsets*/, Bits* sorted_keys, void* sorted_values) {
  int length_bits = RowSort::kMinLengthBits;
  while (1 << length_bits < rows.length) length_bits++;
  int block_rows = kBlockItems >> length_bits;
  Grid grid{ceil_div(rows.count, block_rows), kThreads, kItemBytes + block_rows * int(sizeof(RowSort::Segment))};
  return launch<sort_short_rows>(grid, stream, order, rows, length_bits, Arrays{keys, payload},
                                 Arrays{sorted_keys, sorted_values, has_wide_positions});
}
