// Checks that ids lie in a range, and copies them with -1 for those that do not, or are to be ignored. Without an
// output it only checks. Threads are independent.
#include "params.cuh"

using namespace gpuprims;
using namespace gpuprims::segment_reduce;
PARAMETERS

constexpr int kThreads = 256, kItems = 8;

struct IdShape {
  int64_t count, limit;
  int64_t ignores, checks, are_of_gather;
  int64_t input_is_wide, output_is_wide;
};

__global__ __launch_bounds__(kThreads) void screen_ids(const IdShape shape, int64_t ignored, const Offsets ids,
                                                       void* output) {
  int64_t first = int64_t(blockIdx.x) * kThreads * kItems + threadIdx.x, own[kItems];
#pragma unroll
  for (int i = 0; i < kItems; i++) own[i] = ids.raw(min(first + i * kThreads, shape.count - 1));
  bool are_valid = true;
#pragma unroll
  for (int i = 0; i < kItems; i++) {
    bool is_ignored = shape.ignores && own[i] == ignored, is_inside = uint64_t(own[i]) < uint64_t(shape.limit);
    are_valid &= is_ignored || is_inside;
    int64_t at = first + i * kThreads, id = is_inside && !is_ignored ? own[i] : -1;
    if (!output || at >= shape.count) continue;
    if (shape.output_is_wide) {
      static_cast<int64_t*>(output)[at] = id;
    } else {
      static_cast<int32_t*>(output)[at] = int32_t(id);
    }
  }
  if (shape.checks) shape.are_of_gather ? assert_gather(are_valid) : assert_indices(are_valid);
}

Status run(cudaStream_t stream, const IdShape& shape, int64_t ignored, const void* ids, void* output) {
  return launch<screen_ids>({ceil_div(shape.count, kThreads * kItems), kThreads}, stream, shape, ignored,
                            Offsets{ids, shape.count, shape.input_is_wide != 0}, output);
}
