// Scans along an outer dimension in one pass, as tiles.cuh describes: each item is read once and written once.
// A tile is a strip of a few columns, staged in shared memory; a narrow inner dimension is one contiguous strip.
#include <gpuprims/box.cuh>

#include "boundaries.cuh"
#include "operators.cuh"
#include "tree.cuh"

using namespace gpuprims;
PARAMETERS
#include "job.cuh"
#include "tiles.cuh"

constexpr int kBatch = 6;

// Where each array starts in shared memory.
struct Staging {
  int input = 0, output, slopes, indices, of_warps, bytes;

  __host__ __device__ Staging(const Shape& shape, const Tiling& tiling) {
    int rows = (kThreads >> tiling.lane_bits) * kItems, items = rows * int(tiling.strip_columns);
    auto size = [](int bytes) { return bytes ? (ceil_div(bytes, kVectorBytes) + 1) * kVectorBytes : 0; };
    output = kOutputReusesInput ? 0 : size(items * sizeof(In));
    slopes = output + size(items * sizeof(Out));
    indices = slopes + size(kStagesSlopes * (shape.slope_strides[2] ? items : rows) * sizeof(Slope));
    of_warps = indices + size(kHasIndices * items * sizeof(int64_t));
    bytes = of_warps + (kThreads / kSpan << tiling.lane_bits) * sizeof(Run<Operator>);
  }
};

// A block's part of the data.
struct Part {
  int tile, strip;
  int64_t first_row, first_column, first;

  __device__ Part(const TiledJob& job, unsigned block)
      : tile(block / unsigned(job.strips)), strip(block - tile * job.strips) {
    first_row = int64_t(in_memory_order(tile, job.tiles)) * job.tile_rows;
    first_column = strip * job.tiling.strip_columns;
    first = first_row * job.shape.inner + first_column;
  }

  __device__ Box<kThreads> box(const TiledJob& job, int64_t rows) const {
    int columns = int(min(job.shape.inner - first_column, job.tiling.strip_columns));
    // Tiles wider than a warp hold whole rows. Saying so drops the code for strips, whose registers would spill.
    return {int(min(rows - first_row, int64_t(job.tile_rows))), columns, kSpan > kWarpSize ? columns : job.shape.inner};
  }
};

__global__ __launch_bounds__(kThreads, kBlocks) void scan_columns(const __grid_constant__ TiledJob job) {
  extern __shared__ __align__(16) char memory[];
  Staging at(job.shape, job.tiling);
  Part part(job, blockIdx.x);
  Box<kThreads> box = part.box(job, job.rows());
  bool has_dense_slopes = kStagesSlopes && job.slopes_are_dense();
  int slope_columns = job.shape.slope_strides[2] ? box.columns : 1;
  In* input = box.place(memory + at.input, job.input + part.first);
  Out* output =
      kOutputReusesInput ? reinterpret_cast<Out*>(input) : box.place(memory + at.output, job.output + part.first);
  Slope* slopes = box.place(memory + at.slopes, job.slopes + part.first);
  int64_t* indices = box.place(memory + at.indices, job.indices + part.first);

  // Load.
  if (part.strip == 0) job.prefetch_ahead_of(part.tile);
  part.box(job, job.shape.input_rows).load(input, job.input + part.first);
  if (has_dense_slopes) {
    box.load(slopes, job.slopes + part.first);
  } else if (kStagesSlopes) {
    box.for_each_cell(slope_columns, [&](int row, int column) {
      copy_async<sizeof(Slope)>(slopes + row * slope_columns + column,
                                job.slope_at(part.first_row + row, part.first_column + column));
    });
  }
  int lane_bits = int(job.tiling.lane_bits), lane = threadIdx.x & ((1 << lane_bits) - 1),
      group = threadIdx.x >> lane_bits;
  Walker walker(job, part.tile, group, part.first_column + min(lane, box.columns - 1));
  wait_for_copies();
  __syncthreads();

  // Scan.
  int own_row = in_memory_order(group * kItems, job.tile_rows), direction = kReverse ? -1 : 1;
  int own = own_row * box.columns + lane, stride = direction * box.columns;
  const Slope* own_slope = slopes + own_row * slope_columns + min(lane, slope_columns - 1);
  auto* of_warps = reinterpret_cast<Run<Operator>*>(memory + at.of_warps);
  walker.scan(part.tile, part.strip, lane_bits, of_warps, [&](Walker& walker, auto stores) {
    if (lane >= box.columns) return;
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
        Result result = walker.advance(batch + i, items[i], own_slopes[i], stores);
        if (stores) output[own + (batch + i) * stride] = result.value;
        if (stores && kHasIndices) indices[own + (batch + i) * stride] = result.index;
      }
    }
  });
  __syncthreads();

  // Store.
  box.store(output, job.output + part.first);
  if (kHasIndices) box.store(indices, job.indices + part.first);
}

Answer run(cudaStream_t stream, const Shape& shape, const Tiling& tiling, Scratch scratch, SCAN_ARGUMENTS) {
  Job job = make_job(shape, input, offsets, slopes, initial, output, indices);
  return launch_tiles<scan_columns>(stream, job, tiling, scratch, Staging(shape, tiling).bytes);
}

GPUPRIMS_EXPORT(run)
