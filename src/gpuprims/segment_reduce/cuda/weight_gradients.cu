// The gradient of the weights: for each item and head, the dot product of the item's gradient with its row of the data.
// For a sum it is a sampled dense-dense matrix product (SDDMM).
//
// A few lanes take one product, and join their parts in a butterfly. No block waits for another, and the order of
// addition depends on the shape alone.
#include "item_gradient.cuh"

using namespace gpuprims;
using namespace gpuprims::segment_reduce;
PARAMETERS

struct DotShape {
  int64_t outer, items, segments, rows, columns, head_columns;
  int64_t lane_bits;  // 2^this lanes take one product
  int64_t indices_are_wide, gather_is_wide;
  Divisor<uint64_t> by_heads;
};

struct DotParams {
  DotShape shape;
  const Scale* scale;
  const Centre* centre;
  const Item* data;
  const Accumulator* weights;
  Offsets indices, gather;
  Accumulator* output;
};

template <bool kIsAligned>
__device__ Accumulator partial_product(const DotParams& params, int64_t of_segment, int64_t of_row, int lane,
                                       Accumulator weight) {
  const DotShape& shape = params.shape;
  Accumulator sums[kWidth] = {};
#pragma unroll 1
  for (int64_t outer = 0; outer < shape.outer; outer++) {
#pragma unroll 4
    for (int64_t column = lane * kWidth; column < shape.head_columns; column += kWidth << shape.lane_bits) {
      auto scale = load_columns<kWidth, kIsAligned>(params.scale + of_segment + column);
      auto row = load_columns<kWidth, kIsAligned>(params.data + of_row + column);
      Vector<Centre, kWidth> centre = {};
      if (kHasCentre) centre = load_columns<kWidth, kIsAligned>(params.centre + of_segment + column);
#pragma unroll
      for (int i = 0; i < kWidth; i++) {
        sums[i] +=
            item_gradient<Formula, Accumulator>(scale[i], row[i], centre[i], weight, convert<Accumulator>(row[i]));
      }
    }
    of_segment += shape.segments * shape.columns, of_row += shape.rows * shape.columns;
  }
#pragma unroll
  for (int i = 1; i < kWidth; i++) sums[0] += sums[i];
  return sums[0];
}

__global__ __launch_bounds__(kThreads) void dot_products(const __grid_constant__ DotParams params, bool are_aligned) {
  const DotShape& shape = params.shape;
  int lanes = 1 << shape.lane_bits, lane = threadIdx.x & (lanes - 1);
  int64_t product = (int64_t(blockIdx.x) * kThreads + threadIdx.x) >> shape.lane_bits;
  int64_t item = shape.by_heads.divide(product), column = (product - item * shape.by_heads.value) * shape.head_columns;
  bool is_item = item < shape.items;
  uint64_t segment = is_item ? params.indices.raw(item) : -1;
  int64_t row = is_item && params.gather.data ? params.gather[item] : item;

  Accumulator sum = 0;
  if (segment < uint64_t(shape.segments)) {
    int64_t of_segment = segment * shape.columns + column, of_row = row * shape.columns + column;
    Accumulator weight = kHasCentre ? params.weights[product] : 1;
    sum = kWidth == 1 || are_aligned ? partial_product<true>(params, of_segment, of_row, lane, weight)
                                     : partial_product<false>(params, of_segment, of_row, lane, weight);
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2) sum += shuffle_xor(sum, distance);
  if (is_item && lane == 0) params.output[product] = sum;
}

Status run(cudaStream_t stream, const DotShape& shape, const Scale* scale, const Centre* centre, const Item* data,
           const Accumulator* weights, const void* indices, const void* gather, Accumulator* output) {
  DotParams params{shape,
                   scale,
                   centre,
                   data,
                   weights,
                   {indices, shape.items, shape.indices_are_wide != 0, shape.segments - 1},
                   {gather, shape.items, shape.gather_is_wide != 0, shape.rows - 1},
                   output};
  Grid grid{ceil_div(shape.items * int64_t(shape.by_heads.value) << shape.lane_bits, kThreads), kThreads};
  return launch<dot_products>(grid, stream, params, is_aligned(scale) && is_aligned(centre) && is_aligned(data));
}
