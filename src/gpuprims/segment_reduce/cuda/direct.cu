// A segmented reduction with one thread or one warp to each segment and vector of columns, as in the CSR-scalar and
// CSR-vector kernels of sparse matrix-vector products.
//
// One launch reads each item once. Nothing balances the load, so it is for small inputs, and for axes so short that no
// segment is long. No block waits for another, and the order of combination depends on the offsets alone.
//
// Given a few unsorted indices in place of offsets, each warp compares them all with its segment. That is more work
// than grouping them first, but saves two launches.
#include <gpuprims/warp/scan.cuh>

#include "flat_offsets.cuh"
#include "operators.cuh"
#include "params.cuh"

using namespace gpuprims;
using namespace gpuprims::segment_reduce;
PARAMETERS

using Config = ReduceConfig<In, Out, Accumulator, Operator, WideOperator, kEpilogue, kWidth>;
using Params = ReduceParams<Config>;

constexpr int kThreads = 128;
static_assert(kLanes == 1 || kLanes == kWarpSize);  // so that the lanes that shuffle leave together
static_assert(!kReadsIndices || (kLanes == kWarpSize && kWidth == 1));

using LaneOperator = std::conditional_t<kLanes == 1, Operator, WideOperator>;
using VectorOperator = Columnwise<LaneOperator, kWidth>;

// Splits the index of a vector of results into its outer row, segment and column.
struct ResultIndexing {
  Divisor<uint64_t> by_vectors, by_segments;
};

template <int kAtOnce, bool kGathers>
__device__ VectorOperator::State reduce_rows(const Params& params, const In* column, int row, int end) {
  auto state = VectorOperator::identity();
#pragma unroll 4
  for (; row < end; row += kLanes) {
    const In* source = column + (kGathers ? __ldg(params.order + row) : row) * params.shape.columns;
    Vector<In, kWidth> items;
#pragma unroll
    for (int i = 0; i < kWidth; i += kAtOnce) items.put(i, load_vector<kAtOnce>(source + i));
    state = VectorOperator::combine(state, Config::lift(items, row));
  }
  return state;
}

// One lane's part of a segment, and the length of the whole segment.
struct Partial {
  VectorOperator::State state;
  int length;
};

__device__ inline Partial reduce_between_offsets(const Params& params, const In* column, int64_t slot, int lane) {
  const ReduceShape& shape = params.shape;
  params.check_indices();
  int64_t first = params.offsets.raw(slot), last = params.offsets.raw(slot + 1);
  if (shape.checks_offsets) assert_offsets(0 <= first && first <= last && last <= shape.rows);
  int begin = int(clamp(first, 0, shape.rows)), end = int(clamp(last, 0, shape.rows));
  auto reduce = [&](auto gathers) {
    return kWidth == 1 || is_aligned(params.data, kWidth * sizeof(In))
               ? reduce_rows<kWidth, gathers()>(params, column, begin + lane, end)
               : reduce_rows<1, gathers()>(params, column, begin + lane, end);
  };
  return {params.order ? reduce(std::true_type()) : reduce(std::false_type()), end - begin};
}

// All the lanes of a warp must call it. Each step loads its indices, and then its items, so that few loads wait.
__device__ inline Partial reduce_matching_rows(const Params& params, const In* column, int64_t segment, int lane) {
  constexpr int kEach = kIndicesAtOnce / kWarpSize;
  const ReduceShape& shape = params.shape;
  Partial partial{VectorOperator::identity(), 0};
  bool are_in_range = true;
  for (int first = lane; first < shape.rows; first += kIndicesAtOnce) {
    int64_t indices[kEach];
    Vector<In, kWidth> items[kEach];
    auto matches = [&](int i) { return indices[i] == segment && first + i * kWarpSize < shape.rows; };
#pragma unroll
    for (int i = 0; i < kEach; i++) indices[i] = params.offsets.raw(min(first + i * kWarpSize, int(shape.rows) - 1));
#pragma unroll
    for (int i = 0; i < kEach; i++) {
      are_in_range &= uint64_t(indices[i]) < uint64_t(shape.segments);
      if (matches(i)) items[i] = load_vector<kWidth>(column + (first + i * kWarpSize) * shape.columns);
    }
#pragma unroll
    for (int i = 0; i < kEach; i++) {
      if (!matches(i)) continue;
      partial.state = VectorOperator::combine(partial.state, Config::lift(items[i], first + i * kWarpSize));
      partial.length++;
    }
  }
  if (shape.checks_indices && blockIdx.x == 0 && warp_index() == 0) assert_indices(are_in_range);
  return {partial.state, __reduce_add_sync(kAllLanes, partial.length)};
}

__global__ __launch_bounds__(kThreads) void reduce_directly(const __grid_constant__ Params params,
                                                            const Outer outer_rows, const ResultIndexing indexing) {
  const ReduceShape& shape = params.shape;
  int lane = threadIdx.x % kLanes;
  int64_t vector = (int64_t(blockIdx.x) * kThreads + threadIdx.x) / kLanes,
          result_row = indexing.by_vectors.divide(vector);
  int64_t outer = indexing.by_segments.divide(result_row), segment = result_row - outer * shape.segments;
  if (outer >= outer_rows.count) return;

  int64_t at = vector * kWidth;
  const In* column = params.data + outer * shape.rows * shape.columns + (at - result_row * shape.columns);
  auto [state, length] = kReadsIndices
                             ? reduce_matching_rows(params, column, segment, lane)
                             : reduce_between_offsets(params, column, outer * outer_rows.pitch + segment, lane);
  if constexpr (kLanes > 1) state = scan_warp(Flagged<VectorOperator>{state, false}).state;
  if (lane == kLanes - 1) params.write<LaneOperator>(state, length, at);
}

Status run(cudaStream_t stream, const ReduceShape& shape, const Outer& outer, const ResultIndexing& indexing,
           const In* data, const void* offsets, const int64_t* order, TensorOrScalar initial, TensorOrScalar empty,
           VarArgs<2> outputs) {
  Grid grid{ceil_div(outer.count * shape.segments * (shape.columns / kWidth) * kLanes, kThreads), kThreads};
  return launch<reduce_directly>(grid, stream, Params(shape, data, offsets, order, initial, empty, outputs), outer,
                                 indexing);
}
