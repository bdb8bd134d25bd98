// Evaluates the formula of spread_case.py, reading and writing each item once.
//
// With offsets, blocks take equal pieces of a path whose steps are the rows and the offsets, so runs of empty segments
// are shared too. A block counts the offsets at each of its rows, and a scan turns those into segments.
#include <gpuprims/block.cuh>

#include "flat_offsets.cuh"
#include "products.cuh"

using namespace gpuprims;
PARAMETERS

enum Formula { kCopy, kMean, kWins, kSoftmax, kWeights, kCentred, kOthers };
constexpr bool kReadsItems = kFormula != kCopy && kFormula != kMean;
constexpr int kWidth = kVectorBytes / sizeof(Item);

struct Shape {
  int64_t rows, columns, segments;  // of all the outer rows, gaps included
  int64_t tile_steps, parts;        // blocks that share a tile of very wide rows
  int64_t boundaries_are_wide;
  Divisor<uint64_t> by_columns, by_slots;  // for 32 bits, though the fields are wide
};

struct Job {
  Shape shape;
  const Item* scale;
  const Centre* centre;
  const Denominator* divisor;
  const Item *items, *upstream;
  FlatOffsets<kHasOuter> boundaries;  // or the indices, which all the outer rows share
  Item* output;
  double ends_per_step;  // on average
};

struct Tile {
  int64_t first_row, first_segment;
  int rows;
  const uint32_t* owners;  // of each row, from the first segment
};

__device__ inline Tile find_tile(const Job& job, int64_t first_step, uint32_t* counters) {
  const Shape& shape = job.shape;
  if (kHasIndices) {
    int rows = int(min(shape.rows - first_step, shape.tile_steps));
    for (int row = threadIdx.x; row < rows; row += kThreads) {
      const Offsets& indices = job.boundaries.of_row;
      int64_t outer = job.boundaries.outer_of_row(first_step + row);
      uint64_t index = indices.raw(first_step + row - outer * indices.length);
      counters[row] =
          uint32_t(outer * indices.count + min(index, uint64_t(indices.count - 1)));  // a stray is in the gap
    }
    __syncthreads();
    return {first_step, 0, rows, counters};
  }
  __shared__ int64_t passed[2];
  __shared__ uint32_t of_warps[kWarpSize];
  if (warp_index() < 2) {
    int64_t step = first_step + warp_index() * shape.tile_steps;
    int64_t found = partition_point_near<kWarpSize>(
        int64_t(step * job.ends_per_step), max(step - shape.rows - 1, int64_t(0)), min(job.boundaries.count(), step),
        [&](int64_t i) { return job.boundaries[i] + i < step; });
    if (lane_index() == 0) passed[warp_index()] = min(found, job.boundaries.count());
  }
  clear_counters<kCountersEach>(counters);
  __syncthreads();

  // The clamps keep malformed offsets inside the data.
  int ends = int(clamp(passed[1] - passed[0], 0, shape.tile_steps));
  int64_t first_row = clamp(first_step - passed[0], 0, shape.rows);
  int rows = int(min(shape.rows - first_row, shape.tile_steps - ends));
  if (kReadsItems && threadIdx.x == 0 && shape.parts == 1) {
    prefetch(job.items + first_row * shape.columns, int(rows * shape.columns * sizeof(Item)));
  }
#pragma unroll 4
  for (int end = threadIdx.x; end < ends; end += kThreads) {
    atomicAdd(counters + clamp(job.boundaries[passed[0] + end] - first_row, 0, rows), 1);
  }
  __syncthreads();
  scan_counters<kCountersEach>(counters, of_warps);
  return {first_row, passed[0] - 1, rows, counters + 1};
}

__device__ inline Divisor<uint32_t> narrow(const Divisor<uint64_t>& divisor) {
  return {uint32_t(divisor.value), uint32_t(divisor.multiplier), uint32_t(divisor.shift)};
}

// kCount neighbours in one row, from item `at` of the tile.
template <int kCount>
__device__ Vector<Item, kCount> evaluate(const Job& job, const Tile& tile, uint32_t at,
                                         const Vector<Item, kCount>& items, const Vector<Item, kCount>& upstream) {
  const Shape& shape = job.shape;
  uint32_t columns = kIsOneColumn ? 1 : uint32_t(shape.columns);
  uint32_t row = kIsOneColumn ? at : narrow(shape.by_columns).divide(at);
  uint32_t segment = uint32_t(tile.first_segment) + tile.owners[row];
  bool is_owned = segment < uint32_t(shape.segments);
  int64_t size =
      kFormula == kMean && !kHasIndices && is_owned ? job.boundaries[segment + 1] - job.boundaries[segment] : 1;
  if (kHasOuter) {
    uint32_t gaps = narrow(shape.by_slots).divide(segment);
    is_owned &= segment + 1 != (gaps + 1) * uint32_t(shape.by_slots.value);
    segment -= gaps;
  }
  segment = is_owned ? segment : 0;
  int64_t own = int64_t(segment) * columns + (at - row * columns);

  Vector<Item, kCount> scale = {}, results;
  Vector<Centre, kCount> centre = {};
  Vector<Denominator, kCount> divisor = {};
  if (kFormula != kSoftmax && kFormula != kCentred) scale = load_vector<kCount>(job.scale + own);
  if (kReadsItems) centre = load_vector<kCount>(job.centre + own);
  if (kDivides && kReadsItems) divisor = load_vector<kCount>(job.divisor + own);
  if (kFormula == kMean && kHasIndices) size = job.divisor[segment];
#pragma unroll
  for (int i = 0; i < kCount; i++) {
    if constexpr (kFormula == kCopy) {
      results[i] = is_owned ? scale[i] : Item();
    } else {
      Wide item = convert<Wide>(items[i]), middle = convert<Wide>(centre[i]), value = convert<Wide>(scale[i]);
      bool is_kept = is_owned && (kFormula != kWins || item == middle || item != item);
      if (kFormula == kSoftmax) value = exp(item - middle);
      if (kFormula == kWeights) value *= item == -INFINITY ? 0 : exp(item - middle);
      if (kFormula == kCentred) value = item * (convert<Wide>(upstream[i]) - middle);
      if (kFormula == kOthers) value *= ScaledProd<float>::product_of_others(middle, convert<float>(items[i]));
      Wide by = !kDivides ? 1 : kFormula == kMean ? Wide(size) : Wide(divisor[i]);
      if (kFormula == kWins) {
        if (is_kept && by != 1) value /= by;  // ties are rare
      } else if constexpr (kDivides && sizeof(Wide) == 4) {
        value = kFormula == kSoftmax || kIsNarrowFloat<Item> ? __fdividef(value, by) : value / by;
      } else if (kDivides) {
        value /= by;
      }
      results[i] = convert<Item>(is_kept ? value : 0);
    }
  }
  return results;
}

template <int kCount>
__device__ void spread_items(const Job& job, const Tile& tile, int64_t first, uint32_t at) {
  Vector<Item, kCount> items = {}, upstream = {}, results;
  if (kReadsItems) items = load_vector<kCount>(job.items + first + at);
  if (kFormula == kCentred) upstream = load_vector<kCount>(job.upstream + first + at);
  if constexpr (kRowsAreVectors) {
    results = evaluate<kCount>(job, tile, at, items, upstream);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; i++) {
      results[i] = evaluate<1>(job, tile, at + i, items.template part<1>(i), upstream.template part<1>(i))[0];
    }
  }
  store_vector(job.output + first + at, results);
}

__global__ __launch_bounds__(kThreads, 4) void spread(const __grid_constant__ Job job, bool are_aligned) {
  __shared__ alignas(kVectorBytes) uint32_t counters[kCountersEach * kThreads];
  const Shape& shape = job.shape;
  uint32_t parts = uint32_t(shape.parts), thread = blockIdx.x % parts * kThreads + threadIdx.x,
           threads = parts * kThreads;
  Tile tile = find_tile(job, blockIdx.x / parts * shape.tile_steps, counters);

  // Vectors start at a sector's edge, so that each warp writes whole ones.
  int64_t first = tile.first_row * shape.columns;
  uint32_t count = uint32_t(tile.rows * shape.columns),
           head = are_aligned ? min(uint32_t(-first) % (2 * kWidth), count) : count;
  uint32_t body = (count - head) / kWidth * kWidth;
#pragma unroll 2
  for (uint32_t at = head + thread * kWidth; at < head + body; at += threads * kWidth)
    spread_items<kWidth>(job, tile, first, at);
#pragma unroll 1
  for (uint32_t loose = thread; loose < count - body; loose += threads)
    spread_items<1>(job, tile, first, loose < head ? loose : loose + body);
}

Answer run(cudaStream_t stream, const Shape& shape, const Outer& outer, const Item* scale, const Centre* centre,
           const Denominator* divisor, const Item* items, const Item* upstream, const void* offsets,
           const void* indices, Item* output) {
  int64_t count = kHasIndices ? 0 : shape.segments + 1;
  Offsets of_row{kHasIndices ? indices : offsets, int64_t(outer.by_slots.value), shape.boundaries_are_wide != 0,
                 shape.rows / outer.count};
  Job job{shape,           scale,  centre,
          divisor,         items,  upstream,
          {of_row, outer}, output, double(count) / double(shape.rows + count)};
  bool are_aligned = true;
  for (const void* array : std::initializer_list<const void*>{scale, centre, divisor, items, upstream, output})
    are_aligned &= is_aligned(array);
  return launch<spread>({ceil_div(shape.rows + count, shape.tile_steps) * shape.parts, kThreads}, stream, job,
                        are_aligned);
}

GPUPRIMS_EXPORT(run)
