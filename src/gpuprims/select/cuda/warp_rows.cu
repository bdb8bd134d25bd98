// A few low ranks of short rows, by a tournament in one warp. Each lane sorts its own items in registers, and in
// each round the lane with the least entry gives it up. Each row is read once, and warps are independent.
#include "queries.cuh"

using namespace gpuprims;
using namespace gpuprims::select;
PARAMETERS

using RowQueries = Queries<Bits, kIsFloat>;
using Entry = RowQueries::Entry;
using Key = RowQueries::Key;
using Item = RowQueries::Item;

__global__ __launch_bounds__(kThreads) void select_in_warps(const __grid_constant__ RowQueries queries) {
  int64_t index = int64_t(blockIdx.x) * (kThreads / kWarpSize) + warp_index();
  if (index >= queries.shape.rows) return;
  auto query = queries[index];
  uint32_t last = query.row.size() - 1;
  ThreadRun<Item> items = {};
#pragma unroll
  for (int i = 0; i < kLaneItems; i++) {
    uint32_t at = i * kWarpSize + lane_index();
    Key key = queries.order.encode(__ldg(query.row.items + min(at, last)));
    items[i] = Item::of(at <= last ? key : ~Key(0), at);
  }
  sort_in_thread(items, kLaneItems);

  // A list in registers would have to shift in every round.
  __shared__ Item lists[kLaneItems][kThreads];
#pragma unroll
  for (int i = 1; i <= kLaneItems; i++) lists[i - 1][threadIdx.x] = i < kLaneItems ? items[i] : Item::of(~Key(0), ~0u);
  Item head = items[0];
  const Item* next = &lists[0][threadIdx.x];
  uint32_t own_result = 0;
#pragma unroll 2
  for (uint32_t rank = 0; rank <= query.last(); rank++) {
    Key least = ~max_in_warp(~head.key());
    uint32_t position = __reduce_min_sync(kAllLanes, head.key() == least ? head.place() : ~0u);
    if (rank - query.first == lane_index()) own_result = position;
    if (position == head.place()) head = *next, next += kThreads;
  }
  if (kIsFloat && queries.shape.propagates_nan) {
    uint32_t first_nan = kNoNan;
#pragma unroll
    for (int i = 0; i < kLaneItems; i++) {
      if (query.row.is_nan(Entry(items[i].key()) << kPositionBits)) first_nan = min(first_nan, items[i].place());
    }
    first_nan = __reduce_min_sync(kAllLanes, first_nan);
    if (first_nan != kNoNan) own_result = first_nan;
  }
  if (lane_index() < query.count) queries.write(query, lane_index(), own_result);
}

Status run(cudaStream_t stream, const RowQueries::Row::Order& order, const QueryShape& shape, const Bits* input,
           const int64_t* ranks, const void* offsets, Bits* values, void* indices) {
  RowQueries queries{order, shape, input, ranks, offsets, values, indices};
  return launch<select_in_warps>({ceil_div(shape.rows, kThreads / kWarpSize), kThreads}, stream, queries);
}
