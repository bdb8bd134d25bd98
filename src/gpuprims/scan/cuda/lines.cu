// Scans along an outer dimension when there are enough lines to fill the GPU: a thread walks a few neighbouring lines
// from end to end. Each item is read once and written once, and no thread waits for another.
#include <gpuprims/memory.cuh>
#include <gpuprims/offsets.cuh>

#include "operators.cuh"

using namespace gpuprims;
PARAMETERS
#include "job.cuh"

// Follows the offsets in the order of the scan.
struct NextHead {
  int64_t passed = 0, step = 0;

  __device__ bool is_at(const Job& job, int64_t now) {
    if (now < step) return false;
    for (step = INT64_MAX; passed < job.offsets.count; passed++) {
      int64_t offset = job.offsets[in_memory_order(passed, job.offsets.count)];
      if (int64_t next = kReverse ? job.length() - offset : offset; next > now) return step = next, true;
    }
    return true;
  }
};

template <int kColumns>
__global__ __launch_bounds__(kThreads) void scan_lines(const __grid_constant__ Job job) {
  const Shape& shape = job.shape;
  int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (kHasOffsets) {
    for (int64_t i = thread; i < job.offsets.count; i += int64_t(gridDim.x) * kThreads)
      assert_offsets(job.offsets.is_valid(i));
  }
  int64_t outer = thread * kColumns / shape.inner, column = thread * kColumns - outer * shape.inner;
  if (outer >= shape.outer) return;

  State states[kColumns];
#pragma unroll
  for (int c = 0; c < kColumns; c++) states[c] = job.start(outer, column + c);
  NextHead head;
  int64_t length = job.length(), inputs = length - (job.rows() - shape.input_rows);
  int64_t stride = kReverse ? -shape.inner : shape.inner, slope_stride = (kReverse ? -1 : 1) * shape.slope_strides[1];
  int64_t at = (outer * length + in_memory_order(int64_t(0), length)) * shape.inner + column;
  const Slope* slope = job.slope_at(outer, in_memory_order(int64_t(0), length), column);

  for (int64_t first = 0; first < length; first += kDepth, at += kDepth * stride, slope += kDepth * slope_stride) {
    int steps = int(min(length - first, int64_t(kDepth))), loads = int(min(inputs - first, int64_t(kDepth)));
    Vector<In, kColumns> items[kDepth];
    Vector<Slope, kColumns> slopes[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; i++) {
      if (i >= loads) continue;
      items[i] = load_vector<kColumns>(job.input + at + i * stride);
      if (kHasSlopes) slopes[i] = load_vector<kColumns>(slope + i * slope_stride);
    }
#pragma unroll
    for (int i = 0; i < kDepth; i++) {
      if (i >= steps) break;
      bool is_head = kHasOffsets && head.is_at(job, first + i), was_cut = false;
      Vector<Out, kColumns> values;
      Vector<int64_t, kColumns> indices;
#pragma unroll
      for (int c = 0; c < kColumns; c++) {
        if (is_head) states[c] = Serial::identity();
        Result result = job.advance(states[c], was_cut, items[i][c], slopes[i][c], Step(first + i));
        job.check(result);
        values[c] = result.value, indices[c] = result.index;
      }
      store_vector(job.output + at + i * stride, values);
      if (kHasIndices) store_vector(job.indices + at + i * stride, indices);
    }
  }
}

cudaError_t run(cudaStream_t stream, const Shape& shape, SCAN_ARGUMENTS) {
  Job job = make_job(shape, input, offsets, slopes, initial, output, indices);
  int64_t lines = shape.outer * shape.inner;
  if (is_aligned(input) && is_aligned(job.slopes) && is_aligned(output) && is_aligned(indices)) {
    return launch<scan_lines<kWidth>>({ceil_div(lines, kThreads * kWidth), kThreads}, stream, job);
  }
  return launch<scan_lines<1>>({ceil_div(lines, kThreads), kThreads}, stream, job);
}

GPUPRIMS_EXPORT(run)
