#include <cub/device/device_radix_sort.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS

Status run(cudaStream_t stream, void* scratch, size_t bytes, const T* input, const V* values, T* output,
           V* sorted_values, int count) {
  GPUPRIMS_TRY(cub::DeviceRadixSort::SortPairs(scratch, bytes, input, output, values, sorted_values, count, 0,
                                               8 * sizeof(T), stream));
  return {cudaSuccess, int64_t(bytes)};
}
