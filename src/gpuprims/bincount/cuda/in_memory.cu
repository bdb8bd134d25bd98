// Counts few items in many bins, with atomics on the output. Integer sums do not depend on order.
//
// Atomics on one word run one after another, so each block catches frequent values in a small table: a value claims
// its slot there if it comes first, and a frequent one usually does.
#include <gpuprims/clear.cuh>
#include <gpuprims/memory.cuh>

using namespace gpuprims;
PARAMETERS
#include "walk.cuh"

constexpr int kSlotBits = 12, kSlots = 1 << kSlotBits;
constexpr uint32_t kUnclaimed = ~0u, kGoldenRatio = 0x9e3779b1;

__global__ __launch_bounds__(kThreads) void count_in_memory(Shape shape, const Value* values,
                                                            unsigned long long* counts) {
  __shared__ uint32_t owners[kSlots], counters[kSlots];
  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads) owners[slot] = kUnclaimed, counters[slot] = 0;
  __syncthreads();

  wait_for_previous_kernel();
  int64_t row = blockIdx.x / unsigned(shape.row_blocks);
  counts += row * shape.bins;
  for_each_item<false, bool>(shape, row, blockIdx.x % unsigned(shape.row_blocks), values, nullptr,
                             [&](Value value, bool) {
                               if (uint64_t(int64_t(value)) >= shape.bins) return;  // negative values become huge
                               if (uint64_t(value) < kUnclaimed) {
                                 uint32_t bin = uint32_t(value), slot = bin * kGoldenRatio >> (32 - kSlotBits);
                                 uint32_t owner = atomicCAS(owners + slot, kUnclaimed, bin);
                                 if (owner == kUnclaimed || owner == bin) return void(atomicAdd(counters + slot, 1));
                               }
                               atomicAdd(counts + value, 1);
                             });
  __syncthreads();

  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads) {
    if (counters[slot]) atomicAdd(counts + owners[slot], counters[slot]);
  }
}

cudaError_t run(cudaStream_t stream, const Shape& shape, const Value* values, const void* /*weights*/,
                unsigned long long* counts) {
  GPUPRIMS_TRY(clear(stream, counts, shape.rows * shape.bins));
  return launch<count_in_memory>({shape.rows * shape.row_blocks, kThreads, 0, true}, stream, shape, values, counts);
}

GPUPRIMS_EXPORT(run)
