// A single-pass scan with decoupled look-back along the innermost dimension; tiles.cuh gives the algorithm.
// Items are staged in shared memory, and every access to either memory is 16 bytes wide, whatever the length.
#include <algorithm>

#include "tiles.cuh"
#include "warp_tile.cuh"

using namespace gpuprims;
using namespace gpuprims::scan;
PARAMETERS

using BaseConfig = ScanConfig<In, Out, Slope, Initial, Accumulator, Step, Operator, kExclusive, kReverse, kAdjoint,
                              kHasSlopes, kHasInitial>;
using Config = TileConfig<BaseConfig, kThreads, kItems, kSpan, kFanIn, kStagesSlopes>;
using Params = TileParams<Config>;
using Scanner = TileScanner<Config>;
constexpr bool kHasIndices = ThreadScan<Operator>::kHasIndices;

constexpr int kWarps = kThreads / kWarpSize, kTileItems = kThreads * kItems;
// The items that a thread reads at once.
constexpr int kGroup =
    kVectorBytes / std::min({Layout<In>::kNarrowest, Layout<Out>::kNarrowest, Layout<Slope>::kNarrowest});

// A warp's shared memory.
struct Staging {
  static constexpr int kWarpItems = kWarpSize * kItems;
  static constexpr int kOutputAt = Config::kOutputReusesInput ? 0 : Layout<In>::kBytes,
                       kSlopesAt = kOutputAt + Layout<Out>::kBytes;
  static constexpr int kIndicesAt = kSlopesAt + kStagesSlopes * sizeof(Slope);
  static constexpr int kBytes = kWarpItems * (kIndicesAt + kHasIndices * sizeof(int64_t));
  SwizzledWarpTile<In, kItems> input;
  SwizzledWarpTile<Out, kItems> output;
  SwizzledWarpTile<Slope, kItems> slopes;
  SwizzledWarpTile<int64_t, kItems> indices;

  __device__ explicit Staging(char* memory)
      : input(memory),
        output(memory + kWarpItems * kOutputAt),
        slopes(memory + kWarpItems * kSlopesAt),
        indices(memory + kWarpItems * kIndicesAt) {}
};

__global__ __launch_bounds__(kThreads, kBlocks) void scan_rows(const __grid_constant__ Params params) {
  extern __shared__ __align__(128) char memory[];
  __shared__ Flagged<Operator> warp_totals[kWarps];
  int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize, tile = blockIdx.x;
  Staging staged(memory + warp * Staging::kBytes);

  // Load.
  int64_t first = int64_t(Config::in_memory_order(tile, params.tiles)) * kTileItems +
                  Config::in_memory_order(warp, kWarps) * Staging::kWarpItems;
  int64_t count = params.rows() - first;
  staged.input.load(params.input + first, params.shape.input_rows - first);
  if (kStagesSlopes && params.slopes_are_dense()) {
    staged.slopes.load(params.slopes + first, count);
  } else if (kStagesSlopes) {
    staged.slopes.gather(count, [&](int item) { return params.slope_at(first + item, 0); });
  }
  params.prefetch_ahead_of(tile);
  Scanner scanner(params, tile, threadIdx.x, 0);
  wait_for_copies();
  __syncwarp();

  // Scan.
  scanner.scan(tile, 0, 0, warp_totals, [&](Scanner& scanner, auto stores) {
#pragma unroll
    for (int group = 0; group < kItems / kGroup; group++) {
      int at =
          Config::in_memory_order(lane, kWarpSize) * kItems + Config::in_memory_order(group, kItems / kGroup) * kGroup;
      auto items = staged.input.read<kGroup>(at);
      Vector<Slope, kGroup> slopes;
      if (kStagesSlopes) slopes = staged.slopes.read<kGroup>(at);
      VectorOf<Out, kGroup> values;
      Vector<int64_t, kGroup> indices;
#pragma unroll
      for (int step = 0; step < kGroup; step++) {
        int i = Config::in_memory_order(step, kGroup);
        Result<Out> result = scanner.advance(group * kGroup + step, items[i], slopes[i], stores);
        values[i] = result.value, indices[i] = result.index;
      }
      if (stores) staged.output.write(at, values);
      if (stores && kHasIndices) staged.indices.write(at, indices);
    }
  });
  __syncwarp();

  // Store.
  staged.output.store(params.output + first, count);
  if (kHasIndices) staged.indices.store(params.indices + first, count);
}

Status run(cudaStream_t stream, const Shape& shape, const Tiling& tiling, Scratch scratch, Config::Source input,
           const void* offsets, TensorOrScalar slopes, const Initial* initial, Config::Target output,
           int64_t* indices) {
  auto params = ScanParams<Config>::make(shape, input, offsets, slopes, initial, output, indices);
  return launch_tiles<scan_rows>(stream, params, tiling, scratch, kWarps * Staging::kBytes);
}
