#include <cub/device/device_scan.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS

Status run(cudaStream_t stream, void* scratch, size_t bytes, const T* input, T* output, int count) {
  GPUPRIMS_TRY(cub::DeviceScan::InclusiveSum(scratch, bytes, input, output, count, stream));
  return {cudaSuccess, int64_t(bytes)};
}
