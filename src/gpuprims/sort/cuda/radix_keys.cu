// Sorts one flat array of keys with CUB's radix sort.
//
// CUB puts NaNs with the sign bit below -inf, where torch has all NaNs above inf. Two more kernels rotate those to the
// other end. They read one key and exit when there are none.
#include <cub/device/device_radix_sort.cuh>
#include <gpuprims/numeric.cuh>
#include <gpuprims/offsets.cuh>

using namespace gpuprims;
PARAMETERS

template <class T>
__global__ __launch_bounds__(kThreads) void copy_rotated(const T* keys, int64_t count, T* copy, bool* was_rotated) {
  let_next_kernel_start();
  auto from_lowest = [=](int64_t i) { return kDescending ? count - 1 - i : i; };
  auto is_negative_nan = [&](int64_t i) {
    T key = keys[from_lowest(i)];
    auto bits = reinterpret_cast<const int8_t*>(keys + from_lowest(i));
    return isnan(convert<double>(key)) && bits[sizeof(T) - 1] < 0;
  };
  int64_t misplaced = is_negative_nan(0) ? partition_point(int64_t(1), count, is_negative_nan) : 0;
  int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (thread == 0) *was_rotated = misplaced > 0;
  if (misplaced == 0) return;
  for (int64_t i = thread; i < count; i += int64_t(gridDim.x) * kThreads) {
    copy[from_lowest(i < misplaced ? count - misplaced + i : i - misplaced)] = keys[from_lowest(i)];
  }
}

template <class T>
__global__ __launch_bounds__(kThreads) void copy_back(T* keys, int64_t count, const T* copy, const bool* was_rotated) {
  wait_for_previous_kernel();
  if (!*was_rotated) return;
  for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < count; i += int64_t(gridDim.x) * kThreads) {
    keys[i] = copy[i];
  }
}

// A template, so that only the branches that apply are compiled.
template <class T>
Answer sort_keys(cudaStream_t stream, int64_t count, int64_t blocks, Scratch scratch, const T* input, T* output) {
  size_t bytes = 0;
  auto radix_sort = [&](void* temporary) {
    constexpr int kBits = 8 * sizeof(T);
    if constexpr (kDescending) {
      return cub::DeviceRadixSort::SortKeysDescending(temporary, bytes, input, output, Count(count), 0, kBits, stream);
    } else {
      return cub::DeviceRadixSort::SortKeys(temporary, bytes, input, output, Count(count), 0, kBits, stream);
    }
  };
  GPUPRIMS_TRY(radix_sort(nullptr));
  bool* was_rotated = scratch.take<bool>(1);
  T* temporary = scratch.take<T>(std::max<int64_t>(count, ceil_div(bytes, sizeof(T))));
  if (scratch.is_query) return scratch.size();

  GPUPRIMS_TRY(radix_sort(temporary));
  if constexpr (!std::is_integral_v<T>) {
    GPUPRIMS_TRY(launch<copy_rotated<T>>({blocks, kThreads}, stream, output, count, temporary, was_rotated));
    GPUPRIMS_TRY(launch<copy_back<T>>({blocks, kThreads, 0, true}, stream, output, count, temporary, was_rotated));
  }
  return cudaSuccess;
}

Answer run(cudaStream_t stream, int64_t count, int64_t blocks, Scratch scratch, const Key* input,
           const void* /*offsets*/, Key* output, void* /*indices*/) {
  return sort_keys(stream, count, blocks, scratch, input, output);
}

GPUPRIMS_EXPORT(run)
