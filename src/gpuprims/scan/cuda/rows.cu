// Scans along the innermost dimension in one pass, as tiles.cuh describes: each item is read once and written once.
// Items are staged in shared memory, and every access to either memory is 16 bytes wide, whatever the length.
#include <algorithm>

#include "boundaries.cuh"
#include "operators.cuh"
#include "slabs.cuh"
#include "tree.cuh"

using namespace gpuprims;
PARAMETERS
#include "job.cuh"
#include "tiles.cuh"

constexpr int kTileItems = kThreads * kItems;
constexpr int kGroup =
    kVectorBytes / std::min({sizeof(In), sizeof(Out), sizeof(Slope)});  // items that a thread reads at once

// A warp's shared memory.
struct Staging {
  static constexpr int kWarpItems = kWarpSize * kItems;
  static constexpr int kOutputAt = kOutputReusesInput ? 0 : sizeof(In), kSlopesAt = kOutputAt + sizeof(Out);
  static constexpr int kIndicesAt = kSlopesAt + kStagesSlopes * sizeof(Slope);
  static constexpr int kBytes = kWarpItems * (kIndicesAt + kHasIndices * sizeof(int64_t));
  Slabs<In, kItems> input;
  Slabs<Out, kItems> output;
  Slabs<Slope, kItems> slopes;
  Slabs<int64_t, kItems> indices;

  __device__ explicit Staging(char* memory)
      : input(memory),
        output(memory + kWarpItems * kOutputAt),
        slopes(memory + kWarpItems * kSlopesAt),
        indices(memory + kWarpItems * kIndicesAt) {}
};

__global__ __launch_bounds__(kThreads, kBlocks) void scan_rows(const __grid_constant__ TiledJob job) {
  extern __shared__ __align__(128) char memory[];
  __shared__ Run<Operator> of_warps[kWarps];
  int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize, tile = blockIdx.x;
  Staging staged(memory + warp * Staging::kBytes);

  // Load.
  int64_t first =
      int64_t(in_memory_order(tile, job.tiles)) * kTileItems + in_memory_order(warp, kWarps) * Staging::kWarpItems;
  int64_t count = job.rows() - first;
  staged.input.load(job.input + first, job.shape.input_rows - first);
  if (kStagesSlopes && job.slopes_are_dense()) {
    staged.slopes.load(job.slopes + first, count);
  } else if (kStagesSlopes) {
    staged.slopes.gather(count, [&](int item) { return job.slope_at(first + item, 0); });
  }
  job.prefetch_ahead_of(tile);
  Walker walker(job, tile, threadIdx.x, 0);
  wait_for_copies();
  __syncwarp();

  // Scan.
  walker.scan(tile, 0, 0, of_warps, [&](Walker& walker, auto stores) {
#pragma unroll
    for (int group = 0; group < kItems / kGroup; group++) {
      int at = in_memory_order(lane, kWarpSize) * kItems + in_memory_order(group, kItems / kGroup) * kGroup;
      auto items = staged.input.read<kGroup>(at);
      Vector<Slope, kGroup> slopes;
      if (kStagesSlopes) slopes = staged.slopes.read<kGroup>(at);
      Vector<Out, kGroup> values;
      Vector<int64_t, kGroup> indices;
#pragma unroll
      for (int step = 0; step < kGroup; step++) {
        int i = in_memory_order(step, kGroup);
        Result result = walker.advance(group * kGroup + step, items[i], slopes[i], stores);
        values[i] = result.value, indices[i] = result.index;
      }
      if (stores) staged.output.write(at, values);
      if (stores && kHasIndices) staged.indices.write(at, indices);
    }
  });
  __syncwarp();

  // Store.
  staged.output.store(job.output + first, count);
  if (kHasIndices) staged.indices.store(job.indices + first, count);
}

Answer run(cudaStream_t stream, const Shape& shape, const Tiling& tiling, Scratch scratch, SCAN_ARGUMENTS) {
  Job job = make_job(shape, input, offsets, slopes, initial, output, indices);
  return launch_tiles<scan_rows>(stream, job, tiling, scratch, kWarps * Staging::kBytes);
}

GPUPRIMS_EXPORT(run)
