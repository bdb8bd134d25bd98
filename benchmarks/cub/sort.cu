#include <cub/device/device_radix_sort.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS

Status run(cudaStream_t stream, void* scratch, size_t bytes, const T* input, T* output, int count) {
  GPUPRIMS_TRY(cub::DeviceRadixSort::SortKeys(scratch, bytes, input, output, count, 0, 8 * sizeof(T), stream));
  return {cudaSuccess, int64_t(bytes)};
}
