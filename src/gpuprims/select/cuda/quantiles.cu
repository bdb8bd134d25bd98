// The two elementwise kernels around a quantile's selection, whose torch forms are in quantiles.py. One turns each
// fraction into a rank, and the other interpolates between the items there. Threads are independent.
#include <cassert>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS

constexpr int kThreads = 128;

enum class Interpolation : int64_t { kLinear, kMidpoint, kLower, kHigher, kNearest };

struct QuantileShape {
  int64_t outer, length, inner, queries;
  int64_t count;  // of the items that are selected for each quantile
  Interpolation interpolation;
};

// The rank of the first of those items, and the weight of the second.
struct Place {
  double first, weight;

  __device__ Place(const QuantileShape& shape, double fraction) {
    double rank = __dmul_rn(fraction, double(shape.length - 1));  // a fused weight would not be 0 at a whole rank
    first = shape.interpolation == Interpolation::kHigher    ? ceil(rank)
            : shape.interpolation == Interpolation::kNearest ? rint(rank)
                                                             : fmin(floor(rank), double(shape.length - shape.count));
    weight = shape.count == 1 ? 0 : rank - first;
    if (shape.interpolation == Interpolation::kMidpoint) weight = (floor(weight) + ceil(weight)) / 2;
  }
};

__global__ __launch_bounds__(kThreads) void find_ranks(const QuantileShape shape, const double* fractions,
                                                       int64_t* ranks) {
  int64_t query = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (query >= shape.queries) return;
  bool is_valid = fractions[query] >= 0 && fractions[query] <= 1;
  assert(is_valid && "quantile() q values must be in the range [0, 1]");
  ranks[query] = is_valid ? int64_t(Place(shape, fractions[query]).first) : 0;
}

// From [outer, queries, count, inner] to [queries, outer, inner].
__global__ __launch_bounds__(kThreads) void interpolate(const QuantileShape shape, const double* fractions,
                                                        const Value* items, Value* results) {
  int64_t at = int64_t(blockIdx.x) * kThreads + threadIdx.x, rows = shape.outer * shape.inner, query = at / rows;
  if (query >= shape.queries) return;
  int64_t outer = at % rows / shape.inner;
  const Value* own = items + (outer * shape.queries + query) * shape.count * shape.inner + at % shape.inner;
  double weight = Place(shape, fractions[query]).weight;
  double below = convert<double>(own[0]), above = convert<double>(own[(shape.count - 1) * shape.inner]);
  double step = above - below;
  results[at] = convert<Value>(weight == 0       ? below
                               : weight == 1     ? above
                               : !isfinite(step) ? below * (1 - weight) + above * weight
                               : weight < 0.5    ? below + step * weight
                                                 : above - step * (1 - weight));
}

// Launches the second kernel if there are items, and else the first.
Status run(cudaStream_t stream, const QuantileShape& shape, const double* fractions, int64_t* ranks, const Value* items,
           Value* results) {
  if (!items) return launch<find_ranks>({ceil_div(shape.queries, kThreads), kThreads}, stream, shape, fractions, ranks);
  Grid grid{ceil_div(shape.queries * shape.outer * shape.inner, kThreads), kThreads};
  return launch<interpolate>(grid, stream, shape, fractions, items, results);
}
