// Counts or sums each row in tables in shared memory, reading the input once, or twice for scaled sums.
//
// Where the bins take a few tables, neighbouring blocks read the same items, from the L2 cache, each for its own
// window.
#include <gpuprims/clear.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS
#include "tally.cuh"
#include "walk.cuh"

struct Rows {
  static constexpr bool kHasRoom = kHoldsEveryValue;
  Shape shape;
  int64_t window, windows;
  const Value* values;
  const Weight* weights;

  struct Part : Share {
    uint32_t first_value, slice;
    int64_t row;
  };

  __device__ bool find(Part& part) const {
    uint32_t reader = blockIdx.x / uint32_t(windows);
    part.row = reader / uint32_t(shape.row_blocks), part.slice = reader % uint32_t(shape.row_blocks);
    part.first_value = blockIdx.x % uint32_t(windows) * uint32_t(window);
    part.first_bin = part.first_total = part.row * shape.bins + part.first_value;
    part.bins = uint32_t(min(window, shape.bins - part.first_value));
    part.is_whole = shape.row_blocks == 1;
    return true;
  }

  __device__ bool find_totals(Part& part) const {
    part.first_bin = part.first_total = int64_t(blockIdx.x) * kThreads;
    part.bins = uint32_t(min(int64_t(kThreads), shape.rows * shape.bins - part.first_bin));
    return true;
  }

  // The bins are fewer than 2^31, so a negative value never wraps round into a window.
  template <class Use>
  __device__ void for_each(const Part& part, Use use) const {
    for_each_item<!kIsCount>(shape, part.row, part.slice, values, weights, [&](Value value, Weight weight) {
      use(uint64_t(value) >> 32 && sizeof(Value) == 8 ? ~0u : uint32_t(value) - (kHasRoom ? 0 : part.first_value),
          weight);
    });
  }
};

Answer run(cudaStream_t stream, const Shape& shape, const TableShape& table, Scratch scratch, const Value* values,
           const Weight* weights, Out* output) {
  int64_t shared_bins = shape.row_blocks > 1 ? shape.rows * shape.bins : 0;
  Tally tally{table, output, kIsCount ? reinterpret_cast<Total*>(output) : scratch.take<Total>(kPlanes * shared_bins),
              shared_bins};
  if (scratch.is_query) return scratch.size();
  if (shared_bins) GPUPRIMS_TRY(clear(stream, tally.totals, kPlanes * shared_bins));
  Rows rows{shape, table.window, ceil_div(shape.bins, table.window), values, weights};
  return launch_tally(stream, rows, tally, shape.rows * shape.row_blocks * rows.windows,
                      ceil_div(shared_bins, kThreads));
}

GPUPRIMS_EXPORT(run)
