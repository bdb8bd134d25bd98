// A load-balancing search, as in moderngpu's interval expand, fused with one of the formulas in formulas.cuh.
//
// With offsets, blocks take equal ranges of the merge path of the rows and the offsets, so runs of empty segments are
// balanced too. A block counts the offsets at each of its rows, and a scan of the counts gives each row's segment. With
// indices there is nothing to search, and a large table of wide rows is taken one strip of columns after another, so
// that the strip stays in the L2 cache.
//
// One launch reads and writes each item once. No block waits for another, and each result is computed by one thread.
#include <gpuprims/block/reduce.cuh>
#include <gpuprims/warp/search.cuh>

#include "flat_offsets.cuh"
#include "formulas.cuh"
#include "params.cuh"

using namespace gpuprims;
using namespace gpuprims::segment_reduce;
PARAMETERS

constexpr bool kDivides = kHasDivisor || kDividesByLength;
constexpr int kWidth = kVectorBytes / sizeof(Item);

struct SpreadShape {
  int64_t rows, columns, segments;  // of all the outer rows, gaps included
  int64_t tile_steps;
  int64_t blocks_per_tile;  // more than one for very wide rows, or for strips
  int64_t strip_bits;       // a strip has 2^strip_bits vectors; 0 for whole rows
  int64_t boundaries_are_wide, checks_boundaries;
  Divisor<uint32_t> by_columns, by_slots;
};

struct SpreadParams {
  SpreadShape shape;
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
  const uint32_t* segment_ids;  // of each row, counted from first_segment
  bool is_valid;                // as far as this thread has seen
};

// All threads must call it.
__device__ inline Tile find_tile(const SpreadParams& params, int64_t first_step, uint32_t* counters) {
  const SpreadShape& shape = params.shape;
  if (kHasIndices) {
    int rows = int(min(shape.rows - first_step, shape.tile_steps));
    bool are_in_range = true;
    for (int row = threadIdx.x; row < rows; row += kThreads) {
      const Offsets& indices = params.boundaries.of_row;
      int64_t outer = params.boundaries.outer_of_row(first_step + row);
      uint64_t index = indices.raw(first_step + row - outer * indices.length);
      are_in_range &= index < uint64_t(indices.count - 1);
      // An index that is out of range falls in the gap.
      counters[row] = uint32_t(outer * indices.count + min(index, uint64_t(indices.count - 1)));
    }
    __syncthreads();
    return {first_step, 0, rows, counters, are_in_range};
  }
  __shared__ int64_t offsets_before[2];  // the tile's start and its end
  __shared__ uint32_t warp_totals[kWarpSize];
  if (warp_index() < 2) {
    int64_t step = first_step + warp_index() * shape.tile_steps;
    int64_t found = partition_point_near<kWarpSize>(
        int64_t(step * params.ends_per_step), max(step - shape.rows - 1, int64_t(0)),
        min(params.boundaries.count(), step), [&](int64_t i) { return params.boundaries[i] + i < step; });
    if (lane_index() == 0) offsets_before[warp_index()] = min(found, params.boundaries.count());
  }
  clear_counters<kCountersEach>(counters);
  __syncthreads();

  // The clamps keep malformed offsets inside the data.
  int ends = int(clamp(offsets_before[1] - offsets_before[0], 0, shape.tile_steps));
  int64_t first_row = clamp(first_step - offsets_before[0], 0, shape.rows);
  int rows = int(min(shape.rows - first_row, shape.tile_steps - ends));
  if (kHasItems && threadIdx.x == 0 && shape.blocks_per_tile == 1) {
    prefetch(params.items + first_row * shape.columns, int(rows * shape.columns * sizeof(Item)));
  }
  if (kIsOneColumn && !kHasOuter && kHasScale && threadIdx.x == kWarpSize) {
    int values = int(min(int64_t(ends), shape.segments - offsets_before[0]));
    prefetch(params.scale + offsets_before[0], values * int(sizeof(Item)));
  }
  bool are_valid = ends == offsets_before[1] - offsets_before[0];
#pragma unroll 4
  for (int end = threadIdx.x; end < ends; end += kThreads) {
    atomicAdd(counters + clamp(params.boundaries[offsets_before[0] + end] - first_row, 0, rows), 1);
  }
  // Together with the count, this would take twice the registers. It finds the offsets in the L1 cache.
#pragma unroll 1
  for (int end = threadIdx.x; shape.checks_boundaries && end < ends; end += kThreads)
    are_valid &= params.boundaries.is_valid(offsets_before[0] + end);
  __syncthreads();
  scan_counters<kCountersEach>(counters, warp_totals);
  return {first_row, offsets_before[0] - 1, rows, counters + 1, are_valid};
}

// Computes kCount neighbouring items of one row, from item `at` of the tile.
template <int kCount>
__device__ Vector<Item, kCount> evaluate(const SpreadParams& params, const Tile& tile, uint32_t at,
                                         const Vector<Item, kCount>& items, const Vector<Item, kCount>& upstream) {
  const SpreadShape& shape = params.shape;
  uint32_t columns = kIsOneColumn ? 1 : uint32_t(shape.columns);
  uint32_t row = kIsOneColumn ? at : shape.by_columns.divide(at);
  uint32_t segment = uint32_t(tile.first_segment) + tile.segment_ids[row];
  bool has_segment = segment < uint32_t(shape.segments);
  int64_t length =
      kDividesByLength && !kHasIndices && has_segment ? params.boundaries[segment + 1] - params.boundaries[segment] : 1;
  if (kHasOuter) {
    uint32_t gaps = shape.by_slots.divide(segment);
    has_segment &= segment + 1 != (gaps + 1) * shape.by_slots.value;
    segment -= gaps;
  }
  segment = has_segment ? segment : 0;
  int64_t own = int64_t(segment) * columns + (at - row * columns);

  Vector<Item, kCount> scale = {}, results;
  Vector<Centre, kCount> centre = {};
  Vector<Denominator, kCount> divisor = {};
  if (kHasScale) scale = load_vector<kCount>(params.scale + own);
  if (kHasItems) centre = load_vector<kCount>(params.centre + own);
  if (kHasDivisor) divisor = load_vector<kCount>(params.divisor + own);
  if (kDividesByLength && kHasIndices) length = params.divisor[segment];
#pragma unroll
  for (int i = 0; i < kCount; i++) {
    if constexpr (!kHasItems && !kDivides) {  // no arithmetic, so any type keeps its bits
      results[i] = has_segment ? scale[i] : Item();
    } else {
      Wide item = convert<Wide>(items[i]), middle = convert<Wide>(centre[i]);
      bool is_kept = has_segment && Formula::keeps(item, middle);
      Wide value = Formula::value(convert<Wide>(scale[i]), item, middle, convert<Wide>(upstream[i]));
      if (kDivides) value = Formula::divide(value, kDividesByLength ? Wide(length) : Wide(divisor[i]), is_kept);
      results[i] = convert<Item>(is_kept ? value : 0);
    }
  }
  return results;
}

template <int kCount>
__device__ void spread_items(const SpreadParams& params, const Tile& tile, int64_t first, uint32_t at) {
  Vector<Item, kCount> items = {}, upstream = {}, results;
  if (kHasItems) items = load_vector<kCount>(params.items + first + at);
  if (kHasUpstream) upstream = load_vector<kCount>(params.upstream + first + at);
  if constexpr (kRowsAreVectors) {
    results = evaluate<kCount>(params, tile, at, items, upstream);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; i++) {
      results[i] = evaluate<1>(params, tile, at + i, items.template part<1>(i), upstream.template part<1>(i))[0];
    }
  }
  store_global<kHasIndices ? Caching::kStreaming : Caching::kNormal>(params.output + first + at, results);
}

__device__ inline void spread_strip(const SpreadParams& params, const Tile& tile, uint32_t strip) {
  uint32_t bits = uint32_t(params.shape.strip_bits), columns = uint32_t(params.shape.columns);
  uint32_t column = ((strip << bits) + threadIdx.x % (1 << bits)) * kWidth;
  if (column >= columns) return;
#pragma unroll 2
  for (int row = threadIdx.x >> bits; row < tile.rows; row += kThreads >> bits)
    spread_items<kWidth>(params, tile, tile.first_row * columns, row * columns + column);
}

// Vectors start on a sector boundary, so that each warp writes whole sectors. The head and the tail go item by item.
__device__ inline void spread_rows(const SpreadParams& params, const Tile& tile, uint32_t part, bool are_aligned) {
  const SpreadShape& shape = params.shape;
  uint32_t thread = part * kThreads + threadIdx.x, threads = uint32_t(shape.blocks_per_tile) * kThreads;
  int64_t first = tile.first_row * shape.columns;
  uint32_t count = uint32_t(tile.rows * shape.columns),
           head = are_aligned ? min(uint32_t(-first) % (2 * kWidth), count) : count;
  uint32_t body = (count - head) / kWidth * kWidth;
#pragma unroll 2
  for (uint32_t at = head + thread * kWidth; at < head + body; at += threads * kWidth)
    spread_items<kWidth>(params, tile, first, at);
#pragma unroll 1
  for (uint32_t single = thread; single < count - body; single += threads)
    spread_items<1>(params, tile, first, single < head ? single : single + body);
}

__global__ __launch_bounds__(kThreads, 4) void spread(const __grid_constant__ SpreadParams params, bool are_aligned) {
  __shared__ alignas(kVectorBytes) uint32_t counters[kCountersEach * kThreads];
  const SpreadShape& shape = params.shape;
  bool has_strips = kHasIndices && kRowsAreVectors && shape.strip_bits && are_aligned;
  uint32_t parts = uint32_t(shape.blocks_per_tile), period = has_strips ? gridDim.x / parts : parts;
  uint32_t quotient = blockIdx.x / period, remainder = blockIdx.x % period;
  Tile tile = find_tile(params, (has_strips ? remainder : quotient) * shape.tile_steps, counters);
  has_strips ? spread_strip(params, tile, quotient) : spread_rows(params, tile, remainder, are_aligned);
  // An assertion is a call, which anywhere but last would take registers, and so blocks that hide the search.
  if (shape.checks_boundaries) kHasIndices ? assert_indices(tile.is_valid) : assert_offsets(tile.is_valid);
}

Status run(cudaStream_t stream, const SpreadShape& shape, const Outer& outer, const Item* scale, const Centre* centre,
           const Denominator* divisor, const Item* items, const Item* upstream, const void* offsets,
           const void* indices, Item* output) {
  int64_t count = kHasIndices ? 0 : shape.segments + 1;
  Offsets of_row{kHasIndices ? indices : offsets, int64_t(outer.by_slots.value), shape.boundaries_are_wide != 0,
                 shape.rows / outer.count};
  SpreadParams params{shape,           scale,  centre,
                      divisor,         items,  upstream,
                      {of_row, outer}, output, double(count) / double(shape.rows + count)};
  bool are_aligned = true;
  for (const void* array : std::initializer_list<const void*>{scale, centre, divisor, items, upstream, output})
    are_aligned &= is_aligned(array);
  return launch<spread>({ceil_div(shape.rows + count, shape.tile_steps) * shape.blocks_per_tile, kThreads}, stream,
                        params, are_aligned);
}
