// Reduces in one launch, with kLanes threads to each segment and kWidth columns, along any axis.
// Nothing balances the segments, so it is for small inputs, and for axes so short that no segment is long.
#include "operators.cuh"

using namespace gpuprims;
PARAMETERS
#include "job.cuh"

constexpr int kThreads = 128;
static_assert(kLanes == 1 || kLanes == kWarpSize);  // so that the lanes that shuffle leave together

using Summing = std::conditional_t<kLanes == 1, Scalar, JoinScalar>;

struct Layout {
  int64_t outer, offset_pitch;  // in bytes, and 0 if the outer rows share their offsets
  Divisor<uint64_t> by_units, by_segments;
};

template <int kAtOnce>
__device__ Columns<Summing>::State reduce_rows(const Job& job, const In* column, int row, int end) {
  auto state = Columns<Summing>::identity();
#pragma unroll 4
  for (; row < end; row += kLanes) {
    const In* source = column + job.source_row(row) * job.shape.columns;
    Vector<In, kWidth> items;
#pragma unroll
    for (int i = 0; i < kWidth; i += kAtOnce) items.put(i, load_vector<kAtOnce>(source + i));
    state = Columns<Summing>::combine(state, lift(items, row));
  }
  return state;
}

__global__ __launch_bounds__(kThreads) void reduce_each(const __grid_constant__ Job job, const Layout layout) {
  const Shape& shape = job.shape;
  int lane = threadIdx.x % kLanes;
  int64_t unit = (int64_t(blockIdx.x) * kThreads + threadIdx.x) / kLanes, line = layout.by_units.divide(unit);
  int64_t outer = layout.by_segments.divide(line), segment = line - outer * shape.segments;
  if (outer >= layout.outer) return;
  job.check_indices();

  Offsets offsets = job.offsets;
  offsets.data = static_cast<const char*>(offsets.data) + outer * layout.offset_pitch;
  int64_t first = offsets.raw(segment), last = offsets.raw(segment + 1);
  if (shape.checks_offsets) assert_offsets(0 <= first && first <= last && last <= shape.rows);
  int begin = int(clamp(first, 0, shape.rows)), end = int(clamp(last, 0, shape.rows));

  int64_t place = unit * kWidth;
  const In* column = job.data + outer * shape.rows * shape.columns + (place - line * shape.columns);
  auto state = kWidth == 1 || is_aligned(job.data, kWidth * sizeof(In))
                   ? reduce_rows<kWidth>(job, column, begin + lane, end)
                   : reduce_rows<1>(job, column, begin + lane, end);
  if constexpr (kLanes > 1) state = scan_warp(Run<Columns<Summing>>{state, false}).state;
  if (lane == kLanes - 1) job.finish<Summing>(state, end - begin, place);
}

Answer run(cudaStream_t stream, const Shape& shape, const Layout& layout, const In* data, const void* offsets,
           const int64_t* order, Term initial, Term empty, Terms<2> outputs) {
  Grid grid{ceil_div(layout.outer * shape.segments * (shape.columns / kWidth) * kLanes, kThreads), kThreads};
  return launch<reduce_each>(grid, stream, Job(shape, data, offsets, order, initial, empty, outputs), layout);
}

GPUPRIMS_EXPORT(run)
