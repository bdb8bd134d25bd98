// A radix select of each row, or segment, by one block. It reads the row once for each digit and once more to collect
// the result, and after the first time from a cache. No block waits for another, and it needs no scratch.
#include "queries.cuh"

using namespace gpuprims;
using namespace gpuprims::select;
PARAMETERS

using RowQueries = Queries<Bits, kIsFloat>;

__global__ __launch_bounds__(kMaxThreads,
                             kBlocksPerSm) void select_in_rows(const __grid_constant__ RowQueries queries) {
  extern __shared__ __align__(16) char memory[];
  auto query = queries[blockIdx.x];
  queries.answer(query, query.row, query.whole_row(), kNoNan, memory);
}

Status run(cudaStream_t stream, const RowQueries::Row::Order& order, const QueryShape& shape, int threads,
           const Bits* input, const int64_t* ranks, const void* offsets, Bits* values, void* indices) {
  RowQueries queries{order, shape, input, ranks, offsets, values, indices};
  return launch<select_in_rows>({shape.queries(), threads, queries.shared_bytes(threads)}, stream, queries);
}
