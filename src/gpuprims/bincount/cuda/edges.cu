// Evenly spaced edges, rounded as numpy's linspace rounds them, over a given range or that of the finite items.
//
// For the items' range, a first kernel reads them once, and each of its blocks writes its own extremes. Every block of
// the second kernel reduces those. No block waits for another, and extremes do not depend on any order.
#include <gpuprims/block/reduce.cuh>
#include <gpuprims/operators.cuh>

#include "rows.cuh"

using namespace gpuprims;
PARAMETERS

// Of doubles, as unsigned integers in the same order.
using Extremes = MinMax<uint64_t>;
constexpr uint64_t kSignBit = uint64_t(1) << 63;

__device__ inline uint64_t encode(double value) {
  uint64_t bits = bit_cast<uint64_t>(value);
  return bits & kSignBit ? ~bits : bits | kSignBit;
}

__device__ inline double decode(uint64_t key) { return bit_cast<double>(key & kSignBit ? key ^ kSignBit : ~key); }

__global__ __launch_bounds__(kThreads) void find_extremes(bincount::RowShape shape, const Value* values,
                                                          Extremes* of_blocks) {
  __shared__ Extremes warp_totals[kWarpSize];
  Edge low = kHighest<Edge>, high = kLowest<Edge>;
  const bool* no_weights = nullptr;
  bincount::for_each_item<kThreads, kVectors, false>(shape, 0, blockIdx.x, values, no_weights, [&](Value value, bool) {
    if (Edge item = convert<Edge>(value); isfinite(item)) low = fmin(low, item), high = fmax(high, item);
  });
  Extremes extremes = Extremes{encode(low), encode(high)}.in_block(warp_totals);
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = extremes;
}

// Each fmin keeps the edges in order, and the first also keeps the product from being fused with the sum.
template <class Real>
__device__ Real edge_at(int64_t i, int64_t bins, Real low, Real high) {
  if (low == high) low -= Real(0.5), high += Real(0.5);
  Real scale = isinf(high - low) ? 2 : 1;  // halves never overflow
  Real span = high / scale - low / scale;
  return i == bins ? high : fmin((fmin(Real(i) * (span / Real(bins)), span) + low / scale) * scale, high);
}

__global__ __launch_bounds__(kThreads) void write_edges(int64_t bins, double low, double high,
                                                        const Extremes* of_blocks, int blocks, Edge* edges) {
  __shared__ Extremes warp_totals[kWarpSize];
  if (blocks) {
    wait_for_previous_kernel();
    Extremes all = Extremes::of_none();
    for (int i = threadIdx.x; i < blocks; i += kThreads) {
      all = {min(all.low, of_blocks[i].low), max(all.high, of_blocks[i].high)};
    }
    all = all.in_block(warp_totals);
    bool has_items = decode(all.low) <= decode(all.high);
    low = has_items ? decode(all.low) : 0, high = has_items ? decode(all.high) : 1;
  }
  int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (i <= bins) edges[i] = blocks ? edge_at(i, bins, Edge(low), Edge(high)) : Edge(edge_at(i, bins, low, high));
}

// Where the range is given, the shape has no blocks.
Status run(cudaStream_t stream, const bincount::RowShape& shape, Scratch scratch, const Value* values,
           TensorOrScalar low, TensorOrScalar high, Edge* edges) {
  int blocks = int(shape.row_blocks);
  Extremes* of_blocks = scratch.take<Extremes>(blocks);
  if (scratch.is_query) return scratch.size();
  if (blocks) GPUPRIMS_TRY(launch<find_extremes>({blocks, kThreads}, stream, shape, values, of_blocks));
  return launch<write_edges>({shape.bins / kThreads + 1, kThreads, 0, blocks > 0}, stream, shape.bins, low.as<double>(),
                             high.as<double>(), of_blocks, blocks, edges);
}
