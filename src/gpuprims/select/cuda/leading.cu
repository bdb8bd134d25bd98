// Writes a top-k from its sorted entries, as PackedEntries holds them. Threads are independent.
#include "queries.cuh"

using namespace gpuprims;
using namespace gpuprims::select;
PARAMETERS

using RowQueries = Queries<Bits, kIsFloat>;

constexpr int kThreads = 256;

__global__ __launch_bounds__(kThreads) void write_leading(const __grid_constant__ RowQueries queries, uint32_t tiles,
                                                          const int64_t* entries) {
  int64_t index = blockIdx.x / tiles, place = int64_t(blockIdx.x % tiles) * kThreads + threadIdx.x;
  if (place >= queries.shape.count) return;
  auto query = queries[index];
  uint64_t entry = PackedEntries{queries.used_position_bits()}.unpack(entries[index * queries.shape.count + place]);
  uint32_t key = uint32_t(entry >> kPositionBits), position = min(uint32_t(entry), query.row.size() - 1);
  // Most keys tell their item's bits, which spares a random read. A bool's does not.
  bool is_known = sizeof(Bits) > 1 && !queries.order.is_ambiguous(key);
  queries.write(query, place, position, is_known ? queries.order.decode(key) : query.row.items[position]);
}

Status run(cudaStream_t stream, const RowQueries::Row::Order& order, const QueryShape& shape, const Bits* input,
           const int64_t* entries, Bits* values, void* indices) {
  RowQueries queries{order, shape, input, nullptr, nullptr, values, indices};
  int64_t tiles = ceil_div(shape.count, kThreads);
  return launch<write_leading>({shape.rows * tiles, kThreads}, stream, queries, uint32_t(tiles), entries);
}
