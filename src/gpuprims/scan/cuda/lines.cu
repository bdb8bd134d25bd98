// A serial scan in each thread, along an outer dimension, for when there are enough lines to fill the GPU.
// A thread scans a few adjacent lines from end to end, so a warp's accesses coalesce. Each item is read once and
// written once. No thread waits for another, and each combines its items in order, so every run gives the same bits.
#include <gpuprims/memory.cuh>
#include <gpuprims/warp/search.cuh>

#include "thread_scan.cuh"

using namespace gpuprims;
using namespace gpuprims::scan;
PARAMETERS

using Config = ScanConfig<In, Out, Slope, Initial, Accumulator, Step, Operator, kExclusive, kReverse, kAdjoint,
                          kHasSlopes, kHasInitial>;
using Params = ScanParams<Config>;
using Thread = ThreadScan<Operator>;
constexpr bool kHasIndices = ThreadScan<Operator>::kHasIndices;

// Follows the offsets in the order of the scan.
struct NextHead {
  int64_t passed = 0, step = 0;

  __device__ bool is_at(const Params& params, int64_t now) {
    if (now < step) return false;
    auto step_of = [&](int64_t i) {
      int64_t offset = params.offsets[Config::in_memory_order(i, params.offsets.count)];
      return kReverse ? params.length() - offset : offset;
    };
    // A galloping search, since empty segments may pile up at one step.
    int64_t count = params.offsets.count, leap = 1;
    for (; passed + leap <= count && step_of(passed + leap - 1) <= now; leap *= 2) passed += leap;
    passed = partition_point(passed, min(passed + leap - 1, count), [&](int64_t i) { return step_of(i) <= now; });
    step = passed < count ? step_of(passed) : INT64_MAX;
    return true;
  }
};

template <int kColumns>
__global__ __launch_bounds__(kThreads) void scan_lines(const __grid_constant__ Params params) {
  const Shape& shape = params.shape;
  int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (kHasOffsets) {
    for (int64_t i = thread; i < params.offsets.count; i += int64_t(gridDim.x) * kThreads)
      assert_offsets(params.offsets.is_valid(i));
  }
  int64_t outer = thread * kColumns / shape.inner, column = thread * kColumns - outer * shape.inner;
  if (outer >= shape.outer) return;

  auto start_of = [&](int c) {
    return params.initial ? initial_state(params, outer, column + c) : Thread::Serial::identity();
  };
  Thread::State states[kColumns];
#pragma unroll
  for (int c = 0; c < kColumns; c++) states[c] = start_of(c);
  NextHead head;
  int64_t length = params.length(), inputs = length - (params.rows() - shape.input_rows);
  int64_t stride = kReverse ? -shape.inner : shape.inner, slope_stride = (kReverse ? -1 : 1) * shape.slope_strides[1];
  int64_t at = (outer * length + Config::in_memory_order(int64_t(0), length)) * shape.inner + column;
  const Slope* slope = params.slope_at(outer, Config::in_memory_order(int64_t(0), length), column);

  for (int64_t first = 0; first < length; first += kDepth, at += kDepth * stride, slope += kDepth * slope_stride) {
    int steps = int(min(length - first, int64_t(kDepth))), loads = int(min(inputs - first, int64_t(kDepth)));
    VectorOf<In, kColumns> items[kDepth];
    Vector<Slope, kColumns> slopes[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; i++) {
      if (i >= loads) continue;
      items[i] = load_items<kColumns>(params.input + (at + i * stride));
      if (kHasSlopes) slopes[i] = load_vector<kColumns>(slope + i * slope_stride);
    }
#pragma unroll
    for (int i = 0; i < kDepth; i++) {
      if (i >= steps) break;
      bool is_head = kHasOffsets && head.is_at(params, first + i), was_cut = false;
      VectorOf<Out, kColumns> values;
      Vector<int64_t, kColumns> indices;
#pragma unroll
      for (int c = 0; c < kColumns; c++) {
        if (is_head) states[c] = start_of(c);
        Result<Out> result = Thread::advance(params, states[c], was_cut, items[i][c], slopes[i][c], Step(first + i));
        Thread::check(params, result.value);
        values[c] = result.value, indices[c] = result.index;
      }
      store_vector(params.output + (at + i * stride), values);
      if (kHasIndices) store_vector(params.indices + at + i * stride, indices);
    }
  }
}

cudaError_t run(cudaStream_t stream, const Shape& shape, Config::Source input, const void* offsets,
                TensorOrScalar slopes, const Initial* initial, Config::Target output, int64_t* indices) {
  auto params = Params::make(shape, input, offsets, slopes, initial, output, indices);
  int64_t lines = shape.outer * shape.inner;
  if (is_aligned(input) && is_aligned(params.slopes) && is_aligned(output) && is_aligned(indices)) {
    return launch<scan_lines<kWidth>>({ceil_div(lines, kThreads * kWidth), kThreads}, stream, params);
  }
  return launch<scan_lines<1>>({ceil_div(lines, kThreads), kThreads}, stream, params);
}
