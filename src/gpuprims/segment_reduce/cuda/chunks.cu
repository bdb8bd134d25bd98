// The reduction of chunks.cuh, over rows of the data.
#include "chunks.cuh"
#include "items.cuh"
#include "operators.cuh"

using namespace gpuprims;
using namespace gpuprims::segment_reduce;
PARAMETERS

using Config = ReduceConfig<In, Out, Accumulator, Operator, WideOperator, kEpilogue, kWidth, kIsRagged>;
using Params = ChunkParams<Config, Items<Config, kWeighting>>;

Status run(cudaStream_t stream, const ReduceShape& shape, const ItemShape& item_shape, const ChunkTiling& tiling,
           Scratch scratch, const In* data, const void* offsets, const void* order, const void* gather,
           const Accumulator* weights, TensorOrScalar initial, TensorOrScalar empty, VarArgs<2> outputs) {
  Params params{{shape, offsets, order, initial, empty, outputs}, {{item_shape, gather, weights}, data}, tiling};
  return launch_chunks<kThreads, kBlocksPerSm, kAtOnce>(stream, scratch, params);
}
