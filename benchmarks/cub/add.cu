#include <cub/device/device_transform.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS

struct Add {
  __device__ T operator()(T left, T right) const { return convert<T>(convert<float>(left) + convert<float>(right)); }
};

Status run(cudaStream_t stream, void* scratch, size_t, const T* left, const T* right, T* output, int count) {
  if (!scratch) return {cudaSuccess, 1};
  return cub::DeviceTransform::Transform(cuda::std::make_tuple(left, right), output, count, Add(), stream);
}
