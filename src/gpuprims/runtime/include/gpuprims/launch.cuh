// Launches a kernel. With programmatic dependent launch, it starts while the one before it is still running.
#pragma once

#include <algorithm>
#include <gpuprims/binding.cuh>

namespace gpuprims {

constexpr int kWarpSize = GPUPRIMS_WARP_SIZE;
constexpr unsigned kAllLanes = ~0u;

// The shared memory of one block, on the GPU that is built for. A larger GPU keeps to it too, so it can test the other.
constexpr int kSharedLimit = GPUPRIMS_SHARED_LIMIT;

// Programmatic dependent launch needs code that was compiled for sm_90 or newer.
constexpr bool kCanOverlap = __CUDA_ARCH_LIST__ >= 900;

// For __launch_bounds__: as many blocks as fill a multiprocessor, which holds 2,048 threads or 1,536.
template <int kThreads>
constexpr int kBlocksToFit =
    (__CUDA_ARCH_LIST__ == 800 || (__CUDA_ARCH_LIST__ >= 900 && __CUDA_ARCH_LIST__ < 1100) ? 2048 : 1536) / kThreads;

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  // The kernel may start early, so it calls wait_for_previous_kernel() before it touches what that one writes.
  bool overlaps_previous = false;
};

__device__ inline int lane_index() { return threadIdx.x % kWarpSize; }
__device__ inline int warp_index() { return threadIdx.x / kWarpSize; }

__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Raises a kernel's limit to all the shared memory, once for each device.
template <auto kKernel>
cudaError_t allow_all_shared_memory() {
  static std::atomic<uint64_t> done;
  int device;
  GPUPRIMS_TRY(cudaGetDevice(&device));
  uint64_t bit = device < 64 ? uint64_t(1) << device : 0;
  if (done & bit) return cudaSuccess;
  cudaFuncAttributes attributes;
  GPUPRIMS_TRY(cudaFuncGetAttributes(&attributes, kKernel));
  int limit = kSharedLimit - int(attributes.sharedSizeBytes);
  GPUPRIMS_TRY(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit));
  done |= bit;
  return cudaSuccess;
}

template <auto kKernel, class... Arguments>
cudaError_t launch(Grid grid, cudaStream_t stream, const Arguments&... arguments) {
  if (grid.blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  if (grid.shared_bytes) GPUPRIMS_TRY(allow_all_shared_memory<kKernel>());
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{dim3(unsigned(grid.blocks)), dim3(grid.threads), size_t(grid.shared_bytes), stream};
  config.attrs = &overlap;
  config.numAttrs = kCanOverlap && grid.overlaps_previous;
  return cudaLaunchKernelEx(&config, kKernel, arguments...);
}

template <class T>
__host__ __device__ constexpr T ceil_div(T dividend, std::common_type_t<T> divisor) {
  return (dividend + divisor - 1) / divisor;
}

template <class T>
__host__ __device__ constexpr T clamp(T value, std::common_type_t<T> low, std::common_type_t<T> high) {
  return value < low ? low : value > high ? high : value;
}

}  // namespace gpuprims
