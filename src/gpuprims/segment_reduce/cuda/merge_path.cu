// Reduces segments of rows, reading the data and the offsets once.
//
// One kernel cuts the path of path.cuh into tiles. In the next, a block stages a tile's rows in shared memory, and each
// thread walks kSteps steps of it and writes the segments that it holds whole. A scan of the block completes those that
// cross threads, and join.cuh those that cross tiles. No block waits for another, and there are no float atomics.
#include <gpuprims/block.cuh>
#include <gpuprims/box.cuh>

#include "operators.cuh"

using namespace gpuprims;
PARAMETERS
#include "join.cuh"

constexpr int kWarps = kThreads / kWarpSize, kSearchLanes = 8, kSearchThreads = 256;
constexpr int kUnitBytes = kWidth * sizeof(In), kStepBytes = std::max<int>(kUnitBytes, kStagesStates * sizeof(State));

// A tile's rows fill this from the front, and its staged states from the back.
constexpr int kTileBytes = (ceil_div(kThreads * kSteps * kStepBytes, kVectorBytes) + 4) * kVectorBytes;

__global__ __launch_bounds__(kSearchThreads) void cut_path(const __grid_constant__ Path job) {
  let_next_kernel_start();
  int64_t thread = int64_t(blockIdx.x) * kSearchThreads + threadIdx.x, tile = thread / kSearchLanes;
  if (tile > job.tiles) return;
  int64_t step = tile * job.tile_steps(), origin = job.flat[0], segments = job.segments();
  auto is_before = [&](int64_t segment) { return job.step_of_end(segment, origin) < step; };
  // The last tile takes all the ends that are left, so that every offset is checked.
  int64_t ends = tile == job.tiles ? segments
                                   : partition_point_near<kSearchLanes>(int64_t(step * job.ends_per_step), 0,
                                                                        min(segments, step), is_before);
  if (thread % kSearchLanes == 0) job.ends_before[tile] = ends;
}

__device__ inline void gather_rows(const Path& job, int64_t first_row, int rows, int64_t column, int group, In* own,
                                   int columns) {
  constexpr int kAtOnce = kSteps < 16 ? kSteps : 16;
  bool has_units = is_aligned(job.data, kUnitBytes);
#pragma unroll 1
  for (int first = group; first < rows; first += kAtOnce * job.groups) {
    int64_t sources[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) sources[i] = job.gathered_row(first_row + min(first + i * job.groups, rows - 1));
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      int row = first + i * job.groups;
      const In* source = job.data + sources[i] * job.shape.columns + column;
      if (row < rows && has_units) {
        copy_async<kUnitBytes>(own + row * columns, source);
      } else if (row < rows) {
        for (int item = 0; item < kWidth; item++) own[row * columns + item] = source[item];
      }
    }
  }
}

// The state of the segment that is open before a thread's steps, if it needs that, and after the last group's.
struct Carries {
  Run<Operator> before;
  State open;
};

__device__ inline Carries carry_across_groups(const Run<Operator>& own, int lanes, int group, int groups,
                                              const unsigned* end_masks, char* memory) {
  if constexpr (kLanesFillWarps) {
    auto [before, total] = scan_block<kThreads>(own, reinterpret_cast<Run<Operator>*>(memory), lanes);
    return {before, total.state};
  } else {
    State* states = reinterpret_cast<State*>(memory);
    states[threadIdx.x] = own.state;
    __syncthreads();
    Run<Joined> before = Run<Joined>::empty();
    if (own.has_head || group == groups - 1) {
      for (int back = 1; back <= group && !before.has_head; back++) {
        before = {Joined::combine(before.state, states[threadIdx.x - back * lanes]), end_masks[group - back] != 0};
      }
    }
    Run<Operator> narrowed{{}, before.has_head};
#pragma unroll
    for (int i = 0; i < kWidth; i++) narrowed.state[i] = before.state[i];
    return {narrowed, narrowed.then(own).state};
  }
}

__global__ __launch_bounds__(kThreads, kBlocks) void reduce_tiles(const __grid_constant__ Path job) {
  extern __shared__ __align__(16) char memory[];
  __shared__ unsigned end_masks[kThreads];  // for each group of lanes, which of its steps end a segment
  __shared__ int counts_of_warps[kWarpSize];
  const Shape& shape = job.shape;
  int tile = blockIdx.x / unsigned(job.strips), strip = blockIdx.x % unsigned(job.strips);
  int lanes = kIsOneLane ? 1 : int(job.tiling.lanes), group = threadIdx.x / unsigned(lanes),
      lane = threadIdx.x - group * lanes;
  int tile_steps = job.tile_steps();
  end_masks[threadIdx.x] = 0;
  int64_t origin = job.flat[0], last_row = job.flat[job.segments()];
  job.check_indices();
  wait_for_previous_kernel();
  let_next_kernel_start();

  // Load. The clamps keep malformed offsets inside the data.
  int64_t first_step = int64_t(tile) * tile_steps, first_end = job.ends_before ? job.ends_before[tile] : 0;
  int64_t claimed_ends = (job.ends_before ? job.ends_before[tile + 1] : job.segments()) - first_end;
  int ends = int(clamp(claimed_ends, 0, tile_steps));
  int64_t first_row = clamp(origin + first_step - first_end, 0, job.rows());
  int64_t first_column = int64_t(strip) * lanes * kWidth, column = first_column + lane * kWidth;
  int rows = int(clamp(last_row - first_row, 0, tile_steps - ends));
  int columns = kIsOneLane ? kWidth : int(min(shape.columns - first_column, int64_t(lanes * kWidth)));
  bool is_active = group < job.groups && lane * kWidth < columns;
  In* staged = reinterpret_cast<In*>(memory);
  if (kGathers) {
    if (is_active) gather_rows(job, first_row, rows, column, group, staged + lane * kWidth, columns);
  } else {
    const In* source = job.data + first_row * shape.columns + first_column;
    Box<kThreads> box{rows, columns, shape.columns};
    if (is_aligned(source, kUnitBytes)) staged = box.place(memory, source);
    box.load(staged, source);
  }
  __syncthreads();

  bool is_valid = ends == claimed_ends && (tile > 0 || job.offsets.is_valid(0));
  // A step needs only the low half of an offset. One that decreases gives any step.
  auto mark_ends = [&](const auto* offsets) {
    uint32_t shift = uint32_t(first_end - origin - first_step);
#pragma unroll 4
    for (int end = threadIdx.x; end < ends; end += kThreads) {
      auto [outer, at, is_first] = job.flat.locate(first_end + end + 1);
      auto begin = is_first ? 0 : __ldg(offsets + at - 1), stop = __ldg(offsets + at);
      is_valid &= begin <= stop && stop <= shape.rows;
      uint32_t step = uint32_t(outer * shape.rows + clamp(int64_t(stop), 0, shape.rows)) + end + shift;
      if (step < tile_steps) atomicOr(end_masks + step / kSteps, 1u << step % kSteps);
    }
  };
  shape.offsets_are_wide ? mark_ends(static_cast<const long long*>(job.offsets.data))
                         : mark_ends(static_cast<const int*>(job.offsets.data));
  if (shape.checks_offsets) assert_offsets(is_valid);
  wait_for_copies();
  __syncthreads();

  // Walk. Steps past the end of the path add stale memory to a state that no segment takes.
  unsigned mask = end_masks[group];
  int ends_before = exclusive_sum_in_block(lane == lanes - 1 ? __popc(mask) : 0, counts_of_warps);
  int64_t first_length = is_active && mask && !kStagesStates ? job.length_of(first_end + ends_before) : 0;
  State* staged_states = reinterpret_cast<State*>(memory + kTileBytes) - ends * lanes;
  State* own_states = staged_states + ends_before * lanes + lane;
  State state = Operator::identity(), first_state = state;
  int row = group * kSteps - ends_before;
  const In* item = staged + row * columns + lane * kWidth;
  auto with_row = [&] { return Operator::combine(state, lift(load_vector<kWidth>(item), first_row + row)); };
  auto finish = [&](const State& state, int end, auto length) {
    job.finish<Scalar>(state, length, first_end + end, column);
  };
  if (is_active && kStagesStates) {
    // The lanes of a warp end segments at different steps, so this has no branches.
    State* target = own_states;
#pragma unroll
    for (int step = 0; step < kSteps; step++) {
      if (mask >> step & 1) {
        store_vector(target->items, state);
        state = Operator::identity(), target += lanes;
      }
      if (!(mask >> step & 1)) state = with_row(), item += columns, row++;
    }
  } else if (is_active) {
    unsigned writes = mask & (mask - 1);  // the first segment may have begun in an earlier thread
#pragma unroll
    for (int step = 0, end = ends_before, last_step = 0; step < kSteps; step++) {
      if (mask >> step & 1) {
        if (writes >> step & 1) {
          finish(state, end, step - last_step - 1);
        } else {
          first_state = state;
        }
        state = Operator::identity(), last_step = step, end++;
      } else {
        state = with_row(), item += columns, row++;
      }
    }
  }

  // Complete each thread's first segment, and leave the tile's two open ends to the join.
  auto [before, open] =
      carry_across_groups({state, mask != 0}, lanes, group, job.groups, end_masks, memory + kTileBytes);
  int64_t partial = tile * job.units + column / kWidth;
  if (is_active && mask) {
    first_state = Operator::combine(before.state, kStagesStates ? load_vector<kWidth>(own_states->items) : first_state);
    if (tile > 0 && !before.has_head) {
      store_vector(job.heads[partial].items, first_state);
    } else if (kStagesStates) {
      store_vector(own_states->items, first_state);
    } else {
      finish(first_state, ends_before, first_length);
    }
  }
  if (job.tails && is_active && group == job.groups - 1) store_vector(job.tails[partial].items, open);
  if (!kStagesStates) return;

  // Neighbouring threads write neighbouring results.
  __syncthreads();
#pragma unroll 4
  for (int unit = threadIdx.x + (tile > 0 ? lanes : 0); unit < ends * lanes; unit += kThreads) {
    int64_t segment = first_end + unit / lanes;
    job.finish_at<Scalar>(load_vector<kWidth>(staged_states[unit].items), job.length_of(segment), segment,
                          first_end * shape.columns + unit * kWidth);
  }
}

Answer run(cudaStream_t stream, const Shape& shape, const Outer& outer, const Tiling& tiling, Scratch scratch,
           const In* data, const void* offsets, const int64_t* order, Term initial, Term empty, Terms<2> outputs) {
  Job arguments(shape, data, offsets, order, initial, empty, outputs);
  Path job{arguments, {arguments.offsets, outer}, tiling, int(tiling.groups)};
  job.tiles = int(ceil_div(job.rows() + job.segments(), job.tile_steps()));
  job.ends_per_step = double(job.segments()) / double(job.rows() + job.segments());
  job.units = shape.columns / kWidth;
  job.strips = int(ceil_div(job.units, tiling.lanes));
  bool is_cut = job.tiles > 1;
  if (is_cut) {
    job.ends_before = scratch.take<int64_t>(job.tiles + 1);
    job.heads = scratch.take<State>(job.tiles * job.units);
    job.tails = scratch.take<State>(job.tiles * job.units);
  }
  if (scratch.is_query) return scratch.size();

  int carry_bytes = int(kLanesFillWarps ? kWarps * tiling.lanes * sizeof(Run<Operator>) : kThreads * sizeof(State));
  Grid search{ceil_div(int64_t(job.tiles + 1) * kSearchLanes, kSearchThreads), kSearchThreads};
  Grid reduce{int64_t(job.tiles) * job.strips, kThreads, kTileBytes + carry_bytes, is_cut};
  Grid join{ceil_div((job.tiles - 1) * Chain::strips(job), kJoinWarps), kJoinThreads,
            int(kJoinWarps * sizeof(Run<Joined>)) << tiling.join_lane_bits, true};
  if (is_cut) GPUPRIMS_TRY(launch<cut_path>(search, stream, job));
  GPUPRIMS_TRY(launch<reduce_tiles>(reduce, stream, job));
  return is_cut ? launch<join_tiles>(join, stream, job) : cudaSuccess;
}

GPUPRIMS_EXPORT(run)
