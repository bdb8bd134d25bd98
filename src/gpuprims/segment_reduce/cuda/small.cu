// Reduces a small input in one launch, with a warp to each segment and column.
#include "operators.cuh"

using namespace gpuprims;
PARAMETERS
#include "job.cuh"

constexpr int kThreads = 128;

__global__ __launch_bounds__(kThreads) void reduce_each(const __grid_constant__ Job job) {
  int lane = threadIdx.x % kWarpSize, result = (blockIdx.x * kThreads + threadIdx.x) / kWarpSize;
  int columns = int(job.shape.columns), segment = result / columns, column = result % columns;
  if (segment >= job.shape.segments) return;
  if (job.shape.checks_offsets && lane < 2) assert_offsets(job.offsets.is_valid(segment + lane));
  Joined::State state = Joined::identity();
#pragma unroll 4
  for (int row = int(job.offsets[segment]) + lane, end = int(job.offsets[segment + 1]); row < end; row += kWarpSize) {
    state = Joined::combine(state, lift(load_vector<1>(job.data + job.source_row(row) * columns + column), row));
  }
  state = scan_warp(Run<Joined>{state, false}).state;
  if (lane == kWarpSize - 1) job.finish<JoinScalar>(state, segment, column);
}

Answer run(cudaStream_t stream, const Shape& shape, const In* data, const void* offsets, const int64_t* order,
           Term initial, Term empty, Terms<2> outputs) {
  Grid grid{ceil_div(shape.segments * shape.columns * kWarpSize, kThreads), kThreads};
  return launch<reduce_each>(grid, stream, Job(shape, data, offsets, order, initial, empty, outputs));
}

GPUPRIMS_EXPORT(run)
