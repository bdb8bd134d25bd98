// A segmented reduction with one thread or one warp to each segment and vector of columns, as in the CSR-scalar and
// CSR-vector kernels of sparse matrix-vector products.
//
// One launch reads each item once. Nothing balances the load, so it is for small inputs, and for axes so short that no
// segment is long. No block waits for another. Each lane of a warp takes one chunk, so the order of combination is that
// of chunking.cuh, and a sum has the same bits here as in a larger input.
//
// Given a few unsorted indices among many segments, warps go to the indices, and each compares them all with its own.
// They write only the segments that occur, into a result that is already filled.
#include "chunking.cuh"
#include "flat_offsets.cuh"
#include "members.cuh"
#include "operators.cuh"

using namespace gpuprims;
using namespace gpuprims::segment_reduce;
PARAMETERS

using Config = ReduceConfig<In, Out, Accumulator, Operator, WideOperator, kEpilogue, kWidth>;
using Source = Items<Config, kWeighting>;

constexpr int kThreads = 128, kAtOnce = kLanes == 1 ? 4 : 16;
static_assert(kLanes == 1 || kLanes == kWarpSize);  // so that the lanes that shuffle leave together
static_assert(!kReadsIndices || (kLanes == kWarpSize && kWidth == 1));
static_assert(kMaxSerialLength == kChunkItems && kMaxLength == kFanIn * kChunkItems);

// Splits the index of a vector of results into its outer row, slot and column. A slot is a segment, or else an index.
struct ResultIndexing {
  Divisor<uint64_t> by_vectors, by_slots;
};

struct Params : ReduceParams<Config> {
  Source source;
  Outer outer;
  ResultIndexing indexing;
};

// All the lanes of a warp must call it. Each step loads all its indices first, so that few loads wait.
__device__ inline Members matching_indices(const Params& params, int64_t segment) {
  constexpr int kEach = kIndicesAtOnce / kWarpSize;
  __shared__ uint16_t lists[kThreads / kWarpSize][kReadsIndices ? kMaxLength : 1];
  const ReduceShape& shape = params.shape;
  uint16_t* list = lists[warp_index()];
  int count = 0, lane = lane_index(), rows = int(shape.rows);
  bool are_in_range = true;
  for (int first = lane; first - lane < rows; first += kIndicesAtOnce) {
    int64_t indices[kEach];
#pragma unroll
    for (int i = 0; i < kEach; i++) indices[i] = params.offsets.raw(min(first + i * kWarpSize, rows - 1));
#pragma unroll
    for (int i = 0; i < kEach; i++) {
      are_in_range &= uint64_t(indices[i]) < uint64_t(shape.segments);
      bool matches = indices[i] == segment && first + i * kWarpSize < rows;
      unsigned votes = __ballot_sync(kAllLanes, matches);
      if (matches) list[count + __popc(votes & ((1u << lane) - 1))] = uint16_t(first + i * kWarpSize);
      count += __popc(votes);
    }
  }
  if (shape.checks_indices && blockIdx.x == 0 && warp_index() == 0) assert_indices(are_in_range);
  __syncwarp();
  return {0, count, list};
}

__global__ __launch_bounds__(kThreads) void reduce_directly(const __grid_constant__ Params params) {
  const ReduceShape& shape = params.shape;
  const Source& source = params.source;
  if (blockIdx.x == 0) source.check(threadIdx.x, shape.rows, kThreads);
  int lane = threadIdx.x % kLanes;
  const ResultIndexing& indexing = params.indexing;
  int64_t vector = (int64_t(blockIdx.x) * kThreads + threadIdx.x) / kLanes, row = indexing.by_vectors.divide(vector);
  int64_t outer = indexing.by_slots.divide(row), slot = row - outer * indexing.by_slots.value;
  if (outer >= params.outer.count) return;

  int64_t segment = kReadsIndices ? params.offsets.raw(slot) : slot,
          first_column = vector * kWidth - row * shape.columns;
  auto column = source.column(shape, {outer, first_column}, 0, 0);
  if (!kReadsIndices) params.check_indices();
  Members members = kReadsIndices
                        ? matching_indices(params, segment)
                        : between_offsets(params.offsets, outer * params.outer.pitch + segment, shape.checks_offsets);
  if (kReadsIndices && (uint64_t(segment) >= uint64_t(shape.segments) || members.position(0) != slot)) return;
  int length = members.end - members.begin;
  if (kLanes > 1) members.begin += lane * kChunkItems, members.end = min(members.end, members.begin + kChunkItems);
  auto state = reduce_members<Config, kAtOnce>(source, column, members);
  if (kLanes > 1 && length > kChunkItems) {
    auto total = Config::WideVectorOperator::identity();
#pragma unroll 1
    for (int chunk = 0; chunk * kChunkItems < length; chunk++)
      total = Config::WideVectorOperator::combine(total, shuffle_from(state, chunk));
    state = narrowed<Config>(total);
  }
  if (lane == 0)
    params.write<Operator>(state, length, (outer * shape.segments + segment) * shape.columns + first_column);
}

Status run(cudaStream_t stream, const ReduceShape& shape, const ItemShape& item_shape, const Outer& outer,
           const ResultIndexing& indexing, const In* data, const void* offsets, const void* order, const void* gather,
           const Accumulator* weights, TensorOrScalar initial, TensorOrScalar empty, VarArgs<2> outputs) {
  Params params{
      {shape, offsets, order, initial, empty, outputs}, {{item_shape, gather, weights}, data}, outer, indexing};
  Grid grid{ceil_div(outer.count * int64_t(indexing.by_slots.value) * (shape.columns / kWidth) * kLanes, kThreads),
            kThreads};
  return launch<reduce_directly>(grid, stream, params);
}
