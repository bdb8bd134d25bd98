// A privatised histogram of each row, in shared memory. This file gives the kernels of histogram.cuh their items.
//
// It reads the input once, or twice for scaled sums. Where the bins do not fit one block's shared memory, they are cut
// into a few windows. Neighbouring blocks then read the same items, mostly from the L2 cache, each for its own window.
//
// With edges, each item is mapped to its bin as it is read.
//
// No block waits for another, and all sums are of integers, so they do not depend on the order of the atomics.
#include <gpuprims/device/clear.cuh>

#include "binning.cuh"
#include "histogram.cuh"
#include "rows.cuh"

using namespace gpuprims;
PARAMETERS

using bincount::GlobalWord;
using Sum = bincount::Accumulator<kAccumulator>;
using HistogramParams = bincount::HistogramParams<Sum, Out, kThreads, kBlocksPerSm>;
static_assert(Sum::kSharedBytes == kBinSharedBytes && Sum::kScratchBytes == kBinScratchBytes);

// The grid is [row][slice][window].
struct RowSource {
  static constexpr bool kSkipsRangeCheck = kCoversEveryValue;
  bincount::RowShape shape;
  int64_t window, windows;
  const Value* values;
  const Weight* weights;
  const Edge* edges;

  struct BlockSlice : bincount::BlockBins {
    uint32_t first_value, index;  // the window's first bin within its row, and which of the row's slices this is
    int64_t row;
    bincount::Binning<Edge> binning;
  };

  // With edges it calls __syncthreads(), so all threads must call it.
  __device__ bool find_slice(BlockSlice& slice) const {
    uint32_t row_slice = blockIdx.x / uint32_t(windows);
    slice.row = row_slice / uint32_t(shape.row_blocks), slice.index = row_slice % uint32_t(shape.row_blocks);
    slice.first_value = blockIdx.x % uint32_t(windows) * uint32_t(window);
    slice.first_bin = slice.first_global = slice.row * shape.bins + slice.first_value;
    slice.bins = uint32_t(min(window, shape.bins - slice.first_value));
    slice.is_exclusive = shape.row_blocks == 1;
    slice.binning = bincount::Binning<Edge>::of(edges, uint32_t(shape.bins));
    if (shape.bins < shape.items) slice.binning.measure_error();
    return true;
  }

  __device__ bool find_global_bins(BlockSlice& slice) const {
    slice.first_bin = slice.first_global = int64_t(blockIdx.x) * kThreads;
    slice.bins = uint32_t(min(int64_t(kThreads), shape.rows * shape.bins - slice.first_bin));
    return true;
  }

  // The bins are fewer than 2^31, so a negative value never wraps around into a window.
  template <class Use>
  __device__ void for_each(const BlockSlice& slice, Use use) const {
    bincount::for_each_item<kThreads, kVectors, !Sum::kIsCount>(
        shape, slice.row, slice.index, values, weights, [&](Value value, Weight weight) {
          use(slice.binning.bin_of(value) - (kSkipsRangeCheck ? 0 : slice.first_value), weight);
        });
  }
};

Status run(cudaStream_t stream, const bincount::RowShape& shape, const bincount::HistogramShape& histogram,
           Scratch scratch, bool* needs_scales, const Edge* edges, const Value* values, const Weight* weights,
           Out* output) {
  int64_t global_bins = shape.row_blocks > 1 ? shape.rows * shape.bins : 0;
  HistogramParams params{
      histogram, output,
      Sum::kIsCount ? reinterpret_cast<GlobalWord*>(output) : scratch.take<GlobalWord>(Sum::kPlanes * global_bins),
      global_bins, needs_scales};
  if (scratch.is_query) return scratch.size();
  if (needs_scales && !Sum::kIsScaled) GPUPRIMS_TRY(cudaMemsetAsync(needs_scales, 0, sizeof(bool), stream));
  if (global_bins) GPUPRIMS_TRY(clear(stream, params.global_words, Sum::kPlanes * global_bins));
  RowSource rows{shape, histogram.window, ceil_div(shape.bins, histogram.window), values, weights, edges};
  return bincount::launch_histogram(stream, rows, params, shape.rows * shape.row_blocks * rows.windows,
                                    ceil_div(global_bins, kThreads));
}
