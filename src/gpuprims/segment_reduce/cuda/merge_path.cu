// Reduces segments of rows, reading the data and the offsets once.
//
// One kernel cuts the path of path.cuh into tiles. In the next, a block stages a tile's rows in shared memory, and each
// thread walks kSteps steps of it and writes the segments that it holds whole. A scan of the block completes those that
// cross threads, and join.cuh those that cross tiles. No block waits for another, and there are no float atomics.
#include <gpuprims/box.cuh>
#include <gpuprims/offsets.cuh>
#include <gpuprims/operators.cuh>
#include <gpuprims/segmented.cuh>

using namespace gpuprims;
PARAMETERS
#include "path.cuh"
// The path comes first.
#include "join.cuh"

constexpr int kWarps = kThreads / kWarpSize, kSearchLanes = 8, kSearchThreads = 256;
constexpr int kLoadBytes = kWidth * sizeof(In),
              kDataBytes = ceil_div(kThreads * kSteps * kLoadBytes, kVectorBytes) * kVectorBytes + kVectorBytes;

__global__ __launch_bounds__(kSearchThreads) void cut_path(const __grid_constant__ Job job) {
  let_next_kernel_start();
  int64_t thread = int64_t(blockIdx.x) * kSearchThreads + threadIdx.x, tile = thread / kSearchLanes;
  if (tile > job.tiles) return;
  int64_t step = tile * job.tile_steps(), origin = job.offsets[0], segments = job.shape.segments;
  auto is_before = [&](int64_t segment) { return job.step_of_end(segment, origin) < step; };
  // The last tile takes all the ends that are left, so that every offset is checked.
  int64_t ends =
      tile == job.tiles ? segments : cooperative_partition_point<kSearchLanes>(0, min(segments, step), is_before);
  if (thread % kSearchLanes == 0) job.ends_before[tile] = ends;
}

__global__ __launch_bounds__(kThreads) void reduce_tiles(const __grid_constant__ Job job) {
  extern __shared__ __align__(16) char memory[];
  __shared__ unsigned end_masks[kThreads];  // for each group of lanes, which of its steps end a segment
  __shared__ Run<Sum<int>> counts_of_warps[kWarps];
  const Shape& shape = job.shape;
  int tile = blockIdx.x / unsigned(job.strips), strip = blockIdx.x % unsigned(job.strips);
  int lanes = job.lanes(), lane = threadIdx.x & (lanes - 1), group = threadIdx.x >> shape.lane_bits;
  int tile_steps = job.tile_steps();
  end_masks[threadIdx.x] = 0;
  int64_t origin = job.offsets[0], last_row = job.offsets[shape.segments];
  wait_for_previous_kernel();
  let_next_kernel_start();

  // Load. The clamps keep malformed offsets inside the data.
  int64_t first_step = int64_t(tile) * tile_steps, first_end = job.ends_before ? job.ends_before[tile] : 0;
  int64_t claimed_ends = (job.ends_before ? job.ends_before[tile + 1] : shape.segments) - first_end;
  int ends = int(clamp(claimed_ends, 0, tile_steps));
  int64_t first_row = clamp(origin + first_step - first_end, 0, shape.rows),
          first_column = int64_t(strip) * lanes * kWidth;
  int rows = int(clamp(last_row - first_row, 0, tile_steps - ends));
  int columns = int(min(shape.columns - first_column, int64_t(lanes * kWidth)));
  const In* source = job.data + first_row * shape.columns + first_column;
  Box<kThreads> box{rows, columns, shape.columns};
  In* staged = is_aligned(source, kLoadBytes) ? box.place(memory, source) : reinterpret_cast<In*>(memory);
  box.load(staged, source);
  __syncthreads();

  bool is_valid = ends == claimed_ends && (tile > 0 || job.offsets.is_valid(0));
#pragma unroll 4
  for (int end = threadIdx.x; end < ends; end += kThreads) {
    is_valid &= job.offsets.is_valid(first_end + end + 1);
    uint64_t step = job.step_of_end(first_end + end, origin) - first_step;
    if (step < tile_steps) atomicOr(end_masks + unsigned(step) / kSteps, 1u << unsigned(step) % kSteps);
  }
  if (shape.checks_offsets) assert_offsets(is_valid);
  wait_for_copies();
  __syncthreads();

  // Walk. Steps past the end of the path add stale memory to a state that no segment takes.
  unsigned mask = end_masks[group];
  int ends_before =
      scan_block<kThreads>(Run<Sum<int>>{lane == lanes - 1 ? __popc(mask) : 0, false}, counts_of_warps).before.state;
  int64_t column = first_column + lane * kWidth, first_segment = first_end + ends_before, segment = first_segment;
  bool is_active = lane * kWidth < columns;
  const In* item = staged + (group * kSteps - ends_before) * columns + (is_active ? lane * kWidth : 0);
  unsigned writes = is_active ? mask & (mask - 1) : 0;  // the first segment may have begun in an earlier thread
  State state = Operator::identity(), first_state = state;
#pragma unroll
  for (int step = 0; step < kSteps; step++) {
    if (mask >> step & 1) {
      if (writes >> step & 1) {
        job.finish<Scalar, Accumulator>(segment, column, state);
      } else {
        first_state = state;
      }
      state = Operator::identity();
      segment++;
    } else {
      auto items = load_vector<kWidth>(item);
#pragma unroll
      for (int i = 0; i < kWidth; i++)
        state[i] = Scalar::combine(state[i], Scalar::lift(convert<Accumulator>(items[i])));
      item += columns;
    }
  }

  // Complete each thread's first segment, and leave the tile's two open ends to the join.
  auto* of_warps = reinterpret_cast<Run<Operator>*>(memory + kDataBytes);
  auto [before, total] = scan_block<kThreads>(Run<Operator>{state, mask != 0}, of_warps, lanes);
  if (mask) {
    first_state = Operator::combine(before.state, first_state);
    if (tile > 0 && !before.has_head) {
      job.heads[job.partial(tile, strip, lane)] = first_state;
    } else if (is_active) {
      job.finish<Scalar, Accumulator>(first_segment, column, first_state);
    }
  }
  if (job.tails && group == 0) job.tails[job.partial(tile, strip, lane)] = total.state;
}

Answer run(cudaStream_t stream, const Shape& shape, Scratch scratch, const In* data, const void* offsets, Term initial,
           Term empty, Out* output) {
  Job job{shape,
          {offsets, shape.segments + 1, shape.offsets_are_wide != 0, shape.rows},
          data,
          output,
          initial.as<Accumulator>(),
          empty.as<Accumulator>()};
  job.tiles = int(ceil_div(shape.rows + shape.segments, job.tile_steps()));
  job.strips = int(ceil_div(shape.columns, job.lanes() * kWidth));
  int64_t blocks = int64_t(job.tiles) * job.strips;
  bool is_cut = job.tiles > 1;
  if (is_cut) {
    job.ends_before = scratch.take<int64_t>(job.tiles + 1);
    job.heads = scratch.take<State>(blocks * job.lanes());
    job.tails = scratch.take<State>(blocks * job.lanes());
  }
  if (scratch.is_query) return scratch.size();

  Grid search{ceil_div(int64_t(job.tiles + 1) * kSearchLanes, kSearchThreads), kSearchThreads};
  Grid reduce{blocks, kThreads, kDataBytes + kWarps * job.lanes() * int(sizeof(Run<Operator>)), is_cut};
  Grid join{ceil_div(blocks - job.strips, kJoinWarps), kJoinThreads,
            kJoinWarps * job.lanes() * int(sizeof(Run<Joined>)), true};
  if (is_cut) GPUPRIMS_TRY(launch<cut_path>(search, stream, job));
  GPUPRIMS_TRY(launch<reduce_tiles>(reduce, stream, job));
  return is_cut ? launch<join_tiles>(join, stream, job) : cudaSuccess;
}

GPUPRIMS_EXPORT(run)
