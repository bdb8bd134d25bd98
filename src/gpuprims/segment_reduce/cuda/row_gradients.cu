// The gradient of gathered rows: the reduction of chunks.cuh, transposed. Its segments are the rows of the data, and it
// gathers the values of each item's own segment, from which a formula gives the item's gradient.
#include "chunks.cuh"
#include "item_gradient.cuh"
#include "operators.cuh"

using namespace gpuprims;
using namespace gpuprims::segment_reduce;
PARAMETERS

using Config = ReduceConfig<In, Out, Accumulator, Operator, WideOperator, kEpilogue, kWidth>;

// A source of items, as in items.cuh.
struct ItemGradients : ItemIndex<Accumulator> {
  const Accumulator* scale;
  const Centre* centre;
  const Out* data;

  struct Column {
    const Accumulator* scale;
    const Centre* centre;
    const Out* data;
    const Accumulator* weights;
    uint32_t pitch, heads;

    struct Loaded {
      Vector<Accumulator, kWidth> scale;
      Vector<Centre, kWidth> centre;
      Vector<Out, kWidth> row;
      Accumulator weight;
    };

    template <bool kIsAligned>
    __device__ Loaded load(uint32_t gathered, int position, uint32_t row) const {
      return {load_columns<kWidth, kIsAligned>(row_at(scale, gathered, pitch)),
              load_columns<kWidth, kIsAligned>(row_at(centre, gathered, pitch)),
              load_columns<kWidth, kIsAligned>(row_at(data, row, pitch)),
              kHasWeights ? __ldg(row_at(weights, uint32_t(position), heads)) : 1};
    }

    __device__ Config::State lift(const Loaded& own, int /*position*/) const {
      Config::State state;
#pragma unroll
      for (int i = 0; i < kWidth; i++)
        state[i] = item_gradient<Formula, Wide>(own.scale[i], own.row[i], own.centre[i], own.weight, own.weight);
      return state;
    }
  };

  __device__ bool has_aligned_vectors() const {
    return kWidth == 1 || (is_aligned(scale) && is_aligned(centre) && is_aligned(data));
  }

  __device__ Column column(const ReduceShape& reduction, const VectorPlace<kWidth>& place, int64_t first_position,
                           int64_t first_segment) const {
    int64_t outer = place.outer, column = place.column;
    int64_t gathered = outer * shape.data_rows * reduction.columns + column;
    int64_t first_row = outer * reduction.segments + min(first_segment, reduction.segments - 1);
    return {scale + gathered,
            centre + gathered,
            data + first_row * reduction.columns + column,
            weights_of(column) + first_position * shape.heads,
            uint32_t(reduction.columns),
            uint32_t(shape.heads)};
  }
};

Status run(cudaStream_t stream, const ReduceShape& shape, const ItemShape& item_shape, const ChunkTiling& tiling,
           Scratch scratch, const Accumulator* scale, const Centre* centre, const Out* data, const void* offsets,
           const void* order, const void* gather, const Accumulator* weights, TensorOrScalar initial,
           TensorOrScalar empty, VarArgs<2> outputs) {
  ChunkParams<Config, ItemGradients> params{
      {shape, offsets, order, initial, empty, outputs}, {{item_shape, gather, weights}, scale, centre, data}, tiling};
  return launch_chunks<kThreads, kBlocksPerSm, kAtOnce>(stream, scratch, params);
}
