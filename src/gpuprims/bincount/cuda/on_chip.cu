// Counts in shared memory, reading the input once.
//
// Each block keeps up to 32 interleaved copies of its counters. With 32, each lane has a bank to itself, so no
// distribution causes conflicts. Blocks add their counts to the output; integer sums do not depend on order.
#include <gpuprims/clear.cuh>
#include <gpuprims/memory.cuh>

using namespace gpuprims;
PARAMETERS
#include "walk.cuh"

__global__ __launch_bounds__(kThreads, kBlocksToFit<kThreads>) void count_on_chip(Shape shape, const Value* values,
                                                                                  unsigned long long* counts) {
  extern __shared__ uint32_t counters[];
  clear_shared(counters, shape);

  char* own = reinterpret_cast<char*>(counters + shape.own_copy());
  uint32_t bins = uint32_t(shape.bins), pitch = sizeof(uint32_t) << shape.copy_bits;
  for_each_item<Unweighted>(shape, values, nullptr, [&](Value value, Unweighted) {
    using Unsigned = std::conditional_t<sizeof(Value) == 8, uint64_t, uint32_t>;
    uint32_t bin = std::is_same_v<Value, uint8_t> || Unsigned(value) < bins ? uint32_t(value) : bins;
    atomicAdd(reinterpret_cast<uint32_t*>(own + bin * pitch), 1);
  });
  __syncthreads();

  wait_for_previous_kernel();
  counts += shape.row() * shape.bins;
  for (int bin = threadIdx.x; bin < bins; bin += kThreads) {
    uint32_t count = 0;
    for_each_copy(shape, bin, [&](int slot) { count += counters[slot]; });
    if (shape.row_blocks == 1) {
      counts[bin] = count;
    } else if (count) {
      atomicAdd(counts + bin, count);
    }
  }
}

cudaError_t run(cudaStream_t stream, const Shape& shape, const Value* values, const void* /*weights*/,
                unsigned long long* counts) {
  bool accumulates = shape.row_blocks > 1;
  if (accumulates) GPUPRIMS_TRY(clear(stream, counts, shape.rows * shape.bins));
  return launch<count_on_chip>(shape.grid(accumulates), stream, shape, values, counts);
}

GPUPRIMS_EXPORT(run)
