#include <cub/device/device_histogram.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS

Status run(cudaStream_t stream, void* scratch, size_t bytes, const T* input, int* counts, int bins, int count) {
  GPUPRIMS_TRY(cub::DeviceHistogram::HistogramEven(scratch, bytes, input, counts, bins + 1, 0, bins, count, stream));
  return {cudaSuccess, int64_t(bytes)};
}
