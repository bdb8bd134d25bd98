// A single-pass scan with decoupled look-back along an outer dimension; tiles.cuh gives the algorithm.
// A tile is a strip of a few columns, staged in shared memory. A narrow inner dimension is one contiguous strip.
#include <gpuprims/block/box.cuh>

#include "tiles.cuh"

using namespace gpuprims;
using namespace gpuprims::scan;
PARAMETERS

using BaseConfig = ScanConfig<In, Out, Slope, Initial, Accumulator, Step, Operator, kExclusive, kReverse, kAdjoint,
                              kHasSlopes, kHasInitial>;
using Config = TileConfig<BaseConfig, kThreads, kItems, kSpan, kFanIn, kStagesSlopes>;
using Params = TileParams<Config>;
using Scanner = TileScanner<Config>;
constexpr bool kHasIndices = ThreadScan<Operator>::kHasIndices;

constexpr int kBatch = 6;  // items that a thread loads from shared memory before it stores any
// Narrow items and idle lanes make a thread's run long, and its instructions the limit. Heads take half of them.
constexpr bool kSkipsHeads = kItems > 40 && !kHasSlopes;

// Where each array starts in shared memory.
struct Staging {
  int items, input = 0, output, slopes, indices, warp_totals, bytes;

  __host__ __device__ Staging(const Shape& shape, const Tiling& tiling) {
    int rows = (kThreads >> tiling.lane_bits) * kItems;
    items = rows * int(tiling.strip_columns);
    output = Config::kOutputReusesInput ? 0 : box_bytes<In>(items);
    slopes = output + box_bytes<Out>(items);
    indices = slopes + box_bytes<Slope>(kStagesSlopes * (shape.slope_strides[2] ? items : rows));
    warp_totals = indices + box_bytes<int64_t>(kHasIndices * items);
    bytes = warp_totals + (kThreads / kSpan << tiling.lane_bits) * sizeof(Flagged<Operator>);
  }
};

// Where a block's tile lies in the data.
struct BlockSlice {
  int tile, strip;
  int64_t first_row, first_column, first;

  __device__ BlockSlice(const Params& params, unsigned block)
      : tile(block / unsigned(params.strips)), strip(block - tile * params.strips) {
    first_row = int64_t(Config::in_memory_order(tile, params.tiles)) * params.tile_rows;
    first_column = strip * params.tiling.strip_columns;
    first = first_row * params.shape.inner + first_column;
  }

  __device__ Box<kThreads> box(const Params& params, int64_t rows) const {
    int columns = int(min(params.shape.inner - first_column, params.tiling.strip_columns));
    // Tiles wider than a warp hold whole rows. Saying so drops the code for strips, whose registers would spill.
    return {int(min(rows - first_row, int64_t(params.tile_rows))), columns,
            kSpan > kWarpSize ? columns : params.shape.inner};
  }
};

__global__ __launch_bounds__(kThreads, kBlocks) void scan_columns(const __grid_constant__ Params params) {
  extern __shared__ __align__(16) char memory[];
  Staging at(params.shape, params.tiling);
  BlockSlice slice(params, blockIdx.x);
  Box<kThreads> box = slice.box(params, params.rows());
  bool has_dense_slopes = kStagesSlopes && params.slopes_are_dense();
  int slope_columns = params.shape.slope_strides[2] ? box.columns : 1;
  auto input = place_box(box, memory + at.input, at.items, params.input + slice.first);
  Config::Target output = Config::kOutputReusesInput
                              ? bit_cast<Config::Target>(input)
                              : place_box(box, memory + at.output, at.items, params.output + slice.first);
  Slope* slopes = box.place(memory + at.slopes, params.slopes + slice.first);
  int64_t* indices = box.place(memory + at.indices, params.indices + slice.first);

  // Load.
  if (slice.strip == 0) params.prefetch_ahead_of(slice.tile);
  load_box(slice.box(params, params.shape.input_rows), input, params.input + slice.first);
  if (has_dense_slopes) {
    box.load(slopes, params.slopes + slice.first);
  } else if (kStagesSlopes) {
    box.for_each_cell(slope_columns, [&](int row, int column) {
      copy_async<sizeof(Slope)>(slopes + row * slope_columns + column,
                                params.slope_at(slice.first_row + row, slice.first_column + column));
    });
  }
  int lane_bits = int(params.tiling.lane_bits), lane = threadIdx.x & ((1 << lane_bits) - 1),
      group = threadIdx.x >> lane_bits;
  Scanner scanner(params, slice.tile, group, slice.first_column + min(lane, box.columns - 1));
  wait_for_copies();
  __syncthreads();

  // Scan.
  int own_row = Config::in_memory_order(group * kItems, params.tile_rows), direction = kReverse ? -1 : 1;
  int own = own_row * box.columns + lane, stride = direction * box.columns;
  const Slope* own_slope = slopes + own_row * slope_columns + min(lane, slope_columns - 1);
  auto* warp_totals = reinterpret_cast<Flagged<Operator>*>(memory + at.warp_totals);
  auto sweep = [&](Scanner& scanner, auto stores) {
    asm volatile("" : "+r"(stride));  // or the first sweep's addresses are kept for the second, and spill
    // A store could alias a later load for all the compiler knows, so loads go first, a batch at a time.
#pragma unroll
    for (int batch = 0; batch < kItems; batch += kBatch) {
      In items[kBatch];
      Slope own_slopes[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch && batch + i < kItems; i++) {
        items[i] = input[own + (batch + i) * stride];
        if (kStagesSlopes) own_slopes[i] = own_slope[(batch + i) * direction * slope_columns];
      }
#pragma unroll
      for (int i = 0; i < kBatch && batch + i < kItems; i++) {
        Result<Out> result = scanner.advance(batch + i, items[i], own_slopes[i], stores);
        if (stores) output[own + (batch + i) * stride] = result.value;
        if (stores && kHasIndices) indices[own + (batch + i) * stride] = result.index;
      }
    }
  };
  scanner.scan(slice.tile, slice.strip, lane_bits, warp_totals, [&](Scanner& scanner, auto stores) {
    bool skips_heads = kSkipsHeads && __all_sync(kAllLanes, scanner.heads == 0);
    if (lane >= box.columns) return;
    if (!skips_heads) return sweep(scanner, stores);
    scanner.heads = 0;  // so that the compiler drops their tests
    sweep(scanner, stores);
  });
  __syncthreads();

  // Store.
  store_box(box, output, params.output + slice.first);
  if (kHasIndices) box.store(indices, params.indices + slice.first);
}

Status run(cudaStream_t stream, const Shape& shape, const Tiling& tiling, Scratch scratch, Config::Source input,
           const void* offsets, TensorOrScalar slopes, const Initial* initial, Config::Target output,
           int64_t* indices) {
  auto params = ScanParams<Config>::make(shape, input, offsets, slopes, initial, output, indices);
  return launch_tiles<scan_columns>(stream, params, tiling, scratch, Staging(shape, tiling).bytes);
}
