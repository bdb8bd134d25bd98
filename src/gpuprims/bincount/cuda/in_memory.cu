// A histogram by atomics in global memory, for few items in many bins. It clears the output and reads the input once.
//
// Atomics on one address are serialised, so each block aggregates frequent values in a direct-mapped hash table in
// shared memory. The first value that hashes to a slot claims it, and a frequent value usually comes first.
//
// With edges, each item is mapped to its bin as it is read.
//
// No block waits for another. Counts are integers, so they do not depend on the order of the atomics.
#include <gpuprims/device/clear.cuh>

#include "binning.cuh"
#include "rows.cuh"

using namespace gpuprims;
PARAMETERS

constexpr int kSlotBits = 12, kSlots = 1 << kSlotBits;
constexpr uint32_t kUnclaimed = ~0u, kGoldenRatio = 0x9e3779b1;

__global__ __launch_bounds__(kThreads) void count_in_memory(bincount::RowShape shape, const Edge* edges,
                                                            const Value* values, unsigned long long* counts) {
  __shared__ uint32_t keys[kSlots], counters[kSlots];
  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads) keys[slot] = kUnclaimed, counters[slot] = 0;
  __syncthreads();

  wait_for_previous_kernel();
  int64_t row = blockIdx.x / unsigned(shape.row_blocks);
  counts += row * shape.bins;
  auto binning = bincount::Binning<Edge>::of(edges, uint32_t(shape.bins));
  auto count = [&](auto value, bool /*weight*/) {
    uint64_t bin;
    if constexpr (std::is_void_v<Edge>) {
      bin = int64_t(value);  // bin_of stops at 2^32 bins; negative values become huge
    } else {
      bin = binning.bin_of(value);
    }
    if (bin >= shape.bins) return;
    if (bin < kUnclaimed) {
      uint32_t slot = uint32_t(bin) * kGoldenRatio >> (32 - kSlotBits);  // Fibonacci hashing
      uint32_t key = atomicCAS(keys + slot, kUnclaimed, uint32_t(bin));
      if (key == kUnclaimed || key == bin) return void(atomicAdd(counters + slot, 1));
    }
    atomicAdd(counts + bin, 1);
  };
  const bool* no_weights = nullptr;
  bincount::for_each_item<kThreads, kVectors, false>(shape, row, blockIdx.x % unsigned(shape.row_blocks), values,
                                                     no_weights, count);
  __syncthreads();

  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads) {
    if (counters[slot]) atomicAdd(counts + keys[slot], counters[slot]);
  }
}

cudaError_t run(cudaStream_t stream, const bincount::RowShape& shape, const Edge* edges, const Value* values,
                const void* /*weights*/, unsigned long long* counts) {
  GPUPRIMS_TRY(clear(stream, counts, shape.rows * shape.bins));
  return launch<count_in_memory>({shape.rows * shape.row_blocks, kThreads, 0, true}, stream, shape, edges, values,
                                 counts);
}
