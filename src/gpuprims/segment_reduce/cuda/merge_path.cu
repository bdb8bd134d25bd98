// A merge-path segmented reduction, after Merrill and Garland's merge-based SpMV, for narrow rows.
//
// 1. partition_path cuts the merge path of path.cuh into equal tiles, by a search of the offsets.
// 2. reduce_tiles stages a tile's rows in shared memory. Each thread takes kSteps steps, and writes the segments that
//    lie wholly within them. A segmented scan of the block completes those that cross threads.
// 3. fix_up, in fix_up.cuh, completes those that cross tiles.
//
// The data and the offsets are read once, and each tile writes two partial results to scratch. No block waits for
// another. There are no float atomics, and the order of combination depends on the offsets alone.
#include <gpuprims/block/box.cuh>
#include <gpuprims/block/reduce.cuh>
#include <gpuprims/block/scan.cuh>
#include <gpuprims/warp/search.cuh>

#include "fix_up.cuh"
#include "operators.cuh"
#include "path.cuh"

using namespace gpuprims;
using namespace gpuprims::segment_reduce;
PARAMETERS

using Config = ReduceConfig<In, Out, Accumulator, Operator, WideOperator, kEpilogue, kWidth>;
using Params = MergePathParams<Config, kHasOuter, kSteps>;
using VectorOperator = Config::VectorOperator;
using WideVectorOperator = Config::WideVectorOperator;
using State = Config::State;

constexpr int kWarps = kThreads / kWarpSize, kSearchLanes = 8, kSearchThreads = 256;
constexpr int kAccessBytes = kWidth * sizeof(In),
              kStepBytes = std::max<int>(kAccessBytes, kStagesStates * sizeof(State));

// A tile's rows fill this from the front, and its staged states from the back.
constexpr int kTileBytes = (ceil_div(kThreads * kSteps * kStepBytes, kVectorBytes) + 4) * kVectorBytes;

__global__ __launch_bounds__(kSearchThreads) void partition_path(const __grid_constant__ Params params) {
  let_next_kernel_start();
  int64_t thread = int64_t(blockIdx.x) * kSearchThreads + threadIdx.x, tile = thread / kSearchLanes;
  if (tile > params.tiles) return;
  int64_t step = tile * params.tile_steps(), origin = params.flat[0], segments = params.segments();
  auto is_before = [&](int64_t segment) { return params.step_of_end(segment, origin) < step; };
  // The last tile takes all the ends that are left, so that every offset is checked.
  int64_t ends = tile == params.tiles ? segments
                                      : partition_point_near<kSearchLanes>(int64_t(step * params.ends_per_step), 0,
                                                                           min(segments, step), is_before);
  if (thread % kSearchLanes == 0) params.ends_before[tile] = ends;
}

struct Carries {
  Flagged<VectorOperator> before;  // the carry-in of a thread that ends a segment
  State open;                      // the tile's carry-out, in the threads of the last group
};

// An exclusive segmented scan over the groups. Shuffles need a group whose size divides the warp's; for any other, the
// threads that need a carry-in read back through shared memory. All threads must call it.
__device__ inline Carries carry_across_groups(const Flagged<VectorOperator>& own, int lanes, int group, int groups,
                                              const unsigned* end_masks, char* memory) {
  if constexpr (kLanesDivideWarp) {
    auto scan = scan_block<kThreads>(own, reinterpret_cast<Flagged<VectorOperator>*>(memory), lanes);
    return {scan.before, scan.total.state};
  } else {
    State* states = reinterpret_cast<State*>(memory);
    states[threadIdx.x] = own.state;
    __syncthreads();
    Flagged<WideVectorOperator> before = Flagged<WideVectorOperator>::empty();
    if (own.has_head || group == groups - 1) {
      for (int back = 1; back <= group && !before.has_head; back++) {
        before = {WideVectorOperator::combine(before.state, states[threadIdx.x - back * lanes]),
                  end_masks[group - back] != 0};
      }
    }
    Flagged<VectorOperator> narrowed{{}, before.has_head};
#pragma unroll
    for (int i = 0; i < kWidth; i++) narrowed.state[i] = before.state[i];
    return {narrowed, narrowed.then(own).state};
  }
}

__global__ __launch_bounds__(kThreads, kBlocksPerSm) void reduce_tiles(const __grid_constant__ Params params) {
  extern __shared__ __align__(16) char memory[];
  __shared__ unsigned end_masks[kThreads];  // for each group, which of its steps end a segment
  __shared__ int counts_of_warps[kWarpSize];
  const ReduceShape& shape = params.shape;
  int tile = blockIdx.x;
  int lanes = kIsOneLane ? 1 : params.tiling.lanes, group = threadIdx.x / unsigned(lanes),
      lane = threadIdx.x - group * lanes;
  int tile_steps = params.tile_steps();
  end_masks[threadIdx.x] = 0;
  int64_t origin = params.flat[0], last_row = params.flat[params.segments()];
  params.check_indices();
  wait_for_previous_kernel();
  let_next_kernel_start();

  // Load. The clamps keep malformed offsets inside the data.
  int64_t first_step = int64_t(tile) * tile_steps, first_end = params.ends_before ? params.ends_before[tile] : 0;
  int64_t claimed_ends = (params.ends_before ? params.ends_before[tile + 1] : params.segments()) - first_end;
  int ends = int(clamp(claimed_ends, 0, tile_steps));
  int64_t first_row = clamp(origin + first_step - first_end, 0, params.rows());
  int rows = int(clamp(last_row - first_row, 0, tile_steps - ends));
  int columns = lanes * kWidth, column = lane * kWidth;
  bool is_active = group < params.tiling.groups;
  const In* source = params.data + first_row * columns;
  Box<kThreads> box{rows, columns, columns};
  In* staged = is_aligned(source, kAccessBytes) ? box.place(memory, source) : reinterpret_cast<In*>(memory);
  box.load(staged, source);
  __syncthreads();

  // Mark the steps that end a segment, while the rows are in flight.
  bool is_valid = ends == claimed_ends && (tile > 0 || params.offsets.is_valid(0));
  // A step needs only the low 32 bits of an offset. An offset that decreases gives an arbitrary step.
  auto mark_ends = [&](const auto* offsets) {
    uint32_t shift = uint32_t(first_end - origin - first_step);
#pragma unroll 4
    for (int end = threadIdx.x; end < ends; end += kThreads) {
      auto [outer, at, is_first] = params.flat.locate(first_end + end + 1);
      auto begin = is_first ? 0 : __ldg(offsets + at - 1), stop = __ldg(offsets + at);
      is_valid &= begin <= stop && stop <= shape.rows;
      uint32_t step = uint32_t(outer * shape.rows + clamp(int64_t(stop), 0, shape.rows)) + end + shift;
      if (step < tile_steps) atomicOr(end_masks + step / kSteps, 1u << step % kSteps);
    }
  };
  shape.offsets_are_wide ? mark_ends(static_cast<const long long*>(params.offsets.data))
                         : mark_ends(static_cast<const int*>(params.offsets.data));
  if (shape.checks_offsets) assert_offsets(is_valid);
  wait_for_copies();
  __syncthreads();

  // Reduce serially. Steps past the end of the path add stale memory to a state that no segment takes.
  unsigned mask = end_masks[group];
  int ends_before = exclusive_sum_in_block(lane == lanes - 1 ? __popc(mask) : 0, counts_of_warps);
  int64_t first_length = is_active && mask && !kStagesStates ? params.length_of(first_end + ends_before) : 0;
  State* staged_states = reinterpret_cast<State*>(memory + kTileBytes) - ends * lanes;
  State* own_states = staged_states + ends_before * lanes + lane;
  State state = VectorOperator::identity(), first_state = state;
  int row = group * kSteps - ends_before;
  const In* item = staged + row * columns + column;
  auto with_row = [&] {
    return VectorOperator::combine(state, Config::lift(load_vector<kWidth>(item), first_row + row));
  };
  auto write = [&](const State& state, int end, auto length) {
    params.write_segment<Operator>(state, length, first_end + end, column);
  };
  if (is_active && kStagesStates) {
    // The lanes of a warp end segments at different steps, so this has no branches.
    State* target = own_states;
#pragma unroll
    for (int step = 0; step < kSteps; step++) {
      if (mask >> step & 1) {
        store_vector(target->items, state);
        state = VectorOperator::identity(), target += lanes;
      }
      if (!(mask >> step & 1)) state = with_row(), item += columns, row++;
    }
  } else if (is_active) {
    unsigned writes = mask & (mask - 1);  // the first segment may have begun in an earlier thread
#pragma unroll
    for (int step = 0, end = ends_before, last_step = 0; step < kSteps; step++) {
      if (mask >> step & 1) {
        if (writes >> step & 1) {
          write(state, end, step - last_step - 1);
        } else {
          first_state = state;
        }
        state = VectorOperator::identity(), last_step = step, end++;
      } else {
        state = with_row(), item += columns, row++;
      }
    }
  }

  // Complete each thread's first segment, and leave the tile's two partial results to the fix-up.
  auto [before, open] =
      carry_across_groups({state, mask != 0}, lanes, group, params.tiling.groups, end_masks, memory + kTileBytes);
  int64_t partial = int64_t(tile) * lanes + lane;
  if (is_active && mask) {
    first_state =
        VectorOperator::combine(before.state, kStagesStates ? load_vector<kWidth>(own_states->items) : first_state);
    if (tile > 0 && !before.has_head) {
      store_vector(params.first_partials[partial].items, first_state);
    } else if (kStagesStates) {
      store_vector(own_states->items, first_state);
    } else {
      write(first_state, ends_before, first_length);
    }
  }
  if (params.carry_outs && is_active && group == params.tiling.groups - 1)
    store_vector(params.carry_outs[partial].items, open);
  if (!kStagesStates) return;

  // Neighbouring threads write neighbouring results.
  __syncthreads();
#pragma unroll 4
  for (int vector = threadIdx.x + (tile > 0 ? lanes : 0); vector < ends * lanes; vector += kThreads) {
    int64_t segment = first_end + vector / lanes;
    params.write_at<Operator>(load_vector<kWidth>(staged_states[vector].items), params.length_of(segment), segment,
                              first_end * shape.columns + vector * kWidth);
  }
}

Status run(cudaStream_t stream, const ReduceShape& shape, const Outer& outer, const Tiling& tiling, Scratch scratch,
           const In* data, const void* offsets, TensorOrScalar initial, TensorOrScalar empty, VarArgs<2> outputs) {
  ReduceParams<Config> base(shape, offsets, nullptr, initial, empty, outputs);
  Params params{base, data, {base.offsets, outer}, tiling};
  params.tiles = int(ceil_div(params.rows() + params.segments(), params.tile_steps()));
  params.ends_per_step = double(params.segments()) / double(params.rows() + params.segments());
  bool is_partitioned = params.tiles > 1;
  if (is_partitioned) {
    params.ends_before = scratch.take<int64_t>(params.tiles + 1);
    params.first_partials = scratch.take<State>(int64_t(params.tiles) * tiling.lanes);
    params.carry_outs = scratch.take<State>(int64_t(params.tiles) * tiling.lanes);
  }
  if (scratch.is_query) return scratch.size();

  int carry_bytes =
      int(kLanesDivideWarp ? kWarps * tiling.lanes * sizeof(Flagged<VectorOperator>) : kThreads * sizeof(State));
  Grid search_grid{ceil_div(int64_t(params.tiles + 1) * kSearchLanes, kSearchThreads), kSearchThreads};
  Grid reduce_grid{params.tiles, kThreads, kTileBytes + carry_bytes, is_partitioned};
  Grid fix_up_grid{ceil_div((params.tiles - 1) * SpanningSegment<Params>::strips(params), kFixUpWarps), kFixUpThreads,
                   int(kFixUpWarps * sizeof(Flagged<WideVectorOperator>)) << tiling.fix_up_lane_bits, true};
  if (is_partitioned) GPUPRIMS_TRY(launch<partition_path>(search_grid, stream, params));
  GPUPRIMS_TRY(launch<reduce_tiles>(reduce_grid, stream, params));
  return is_partitioned ? launch<fix_up<Params>>(fix_up_grid, stream, params) : cudaSuccess;
}
