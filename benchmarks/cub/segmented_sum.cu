#include <cub/device/device_segmented_reduce.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS

Status run(cudaStream_t stream, void* scratch, size_t bytes, const T* input, T* output, const int64_t* offsets,
           int segments) {
  GPUPRIMS_TRY(cub::DeviceSegmentedReduce::Sum(scratch, bytes, input, output, segments, offsets, offsets + 1, stream));
  return {cudaSuccess, int64_t(bytes)};
}
