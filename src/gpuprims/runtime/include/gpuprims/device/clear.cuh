// Zeroes memory. Unlike a memset, it lets the next kernel start at once: launch that one with `overlaps_previous`.
#pragma once

#include <gpuprims/launch.cuh>

namespace gpuprims {

constexpr int kClearThreads = 256, kClearWordsPerThread = 4;

__global__ __launch_bounds__(kClearThreads) void clear_words(uint64_t* words, int64_t count) {
  let_next_kernel_start();
  int64_t first = int64_t(blockIdx.x) * kClearThreads * kClearWordsPerThread + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kClearWordsPerThread; i++) {
    if (first + i * kClearThreads < count) words[first + i * kClearThreads] = 0;
  }
}

inline cudaError_t clear(cudaStream_t stream, void* words, int64_t count) {
  Grid grid{ceil_div(count, kClearThreads * kClearWordsPerThread), kClearThreads};
  return launch<clear_words>(grid, stream, static_cast<uint64_t*>(words), count);
}

}  // namespace gpuprims
