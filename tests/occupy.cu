// Holds multiprocessors until a flag is set, as a pending receive of NCCL does.
#include <gpuprims/launch.cuh>

constexpr long long kTimeoutCycles = 20'000'000'000;  // so that a deadlock fails the test, and frees the GPU

// flags[0] releases the blocks, flags[1] counts those that have started, and flags[2] says that one gave up.
__global__ void wait_for_flag(int* flags) {
  if (threadIdx.x == 0) {
    atomicAdd(flags + 1, 1);
    for (long long start = clock64(); !*static_cast<volatile int*>(flags); __nanosleep(1000)) {
      if (clock64() - start > kTimeoutCycles) flags[0] = flags[2] = 1;
    }
  }
  __syncthreads();
}

cudaError_t run(cudaStream_t stream, int64_t blocks, int threads, int shared_bytes, int* flags) {
  return gpuprims::launch<wait_for_flag>({blocks, threads, shared_bytes}, stream, flags);
}
