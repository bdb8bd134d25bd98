// Sorts rows of adjacent items that are too long for a block; distribute.cuh has the method.
#include <gpuprims/launch.cuh>

using namespace gpuprims;
PARAMETERS

#include "distribute.cuh"

Answer run(cudaStream_t stream, const Order& order, const Sizes& sizes, Scratch scratch, Bits* keys, void* payload,
           const void* /*offsets*/, Bits* sorted_keys, void* sorted_cargo, bool* is_left_undone) {
  Job job = lay_out(order, sizes, 0, scratch, keys, payload, sorted_keys, sorted_cargo);
  job.queues_rows = true;
  job.is_left_undone = is_left_undone;
  if (scratch.is_query) return scratch.size();
  GPUPRIMS_TRY(clear_progress(job, stream));
  return launch_distribute(job, stream);
}

GPUPRIMS_EXPORT(run)
