// What the two tiled kernels share. Include it after job.cuh.
//
// All outer * length rows are one sequence, in which each line and each segment starts with a head, so any length fills
// its tiles. A group of threads takes kItems consecutive rows, one column each. A thread sums up its items, the block
// scans those sums, tree.cuh brings the total of the earlier tiles, and the thread runs through its items again.
// A reversed scan starts with the padding of its last tile, which its first head then cuts off.
#pragma once

constexpr int kWarps = kThreads / kWarpSize, kSearchLanes = 8, kPrepareThreads = 256;
constexpr bool kOutputReusesInput = sizeof(In) == sizeof(Out);
constexpr bool kHasLineSlopes = kHasSlopes && !kStagesSlopes;  // one slope serves a whole line

// A float32 result cannot see the last bits of its float64 state.
using TreeSlot = Slot<Operator, std::is_same_v<Accumulator, double> && sizeof(Out) < sizeof(double)>;

using Heads = std::conditional_t<(kItems > 32), unsigned long long, unsigned>;  // a bit for each of a thread's items

struct Tiling {
  int64_t lane_bits, strip_columns;  // 2^lane_bits threads lie across a strip
  int64_t radix_bits, tiles_ahead /* whose input a block prefetches */;
  uint64_t line_heads;  // of a thread whose first item starts a line
};

struct TiledJob : Job {
  Tiling tiling;
  int tile_rows, tiles, strips;
  TreeSlot* slots;  // null when no line crosses from one tile into the next
  int64_t strip_slots;
  int64_t* first_boundary;  // of each tile, and one past the last; null without offsets

  __device__ Boundaries boundaries() const { return {offsets, shape.outer}; }

  __device__ void prefetch_ahead_of(int tile) const {
    int64_t ahead = tile + tiling.tiles_ahead, items = tile_rows * shape.inner;
    if (threadIdx.x != 0 || ahead == tile || ahead >= tiles - 1) return;
    int64_t first = in_memory_order(ahead, tiles) * items;
    prefetch(input + first, int(items * sizeof(In)));
    if (kStagesSlopes && slopes_are_dense()) prefetch(slopes + first, int(items * sizeof(Slope)));
  }

  __host__ __device__ Tree<Operator, TreeSlot> tree(int strip, int lane_bits) const {
    return {slots + strip * strip_slots, tiles, int(tiling.radix_bits), lane_bits};
  }
};

__global__ __launch_bounds__(kPrepareThreads) void prepare_tiles(const __grid_constant__ TiledJob job, int64_t zeros) {
  let_next_kernel_start();
  int64_t thread = int64_t(blockIdx.x) * kPrepareThreads + threadIdx.x, tile = thread / kSearchLanes;
  if (thread < zeros) job.slots[thread] = {};
  if (!job.first_boundary || tile > job.tiles) return;
  // A boundary makes a head of the row after it, or in a reversed scan of the row before it. The first and last tiles
  // take what lies beyond them, so that every offset is checked.
  Boundaries boundaries = job.boundaries();
  int64_t found = tile == job.tiles ? boundaries.count()
                  : tile == 0       ? 0
                                    : boundaries.count_before<kSearchLanes>(tile * job.tile_rows + kReverse);
  if (thread % kSearchLanes == 0) job.first_boundary[tile] = found;
}

// Where a row stands, in the order of the scan. Padding that comes first has negative steps.
struct Place {
  int64_t line, step;

  __device__ Place(const TiledJob& job, int tile, int row_in_tile) {
    int64_t row =
        int64_t(tile) * job.tile_rows + row_in_tile - (kReverse ? int64_t(job.tiles) * job.tile_rows - job.rows() : 0);
    line = row > 0 ? job.shape.length.divide(row) : 0;
    step = row - line * job.length();
  }
};

// One thread's way through its items.
struct Walker {
  const TiledJob& job;
  int64_t column, line;
  Step step;
  Heads heads;
  Slope line_slope;
  State state = Serial::identity();
  Out ceiling;
  bool was_cut = false;

  // By a whole block.
  __device__ Walker(const TiledJob& job, int tile, int group, int64_t column) : job(job), column(column) {
    Place place(job, tile, group * kItems);
    line = place.line, step = Step(place.step);
    int64_t until_line = place.step <= 0 ? -place.step : job.length() - place.step;
    heads = until_line < kItems ? Heads(job.tiling.line_heads << until_line) : 0;
    heads &= Heads(-1) >> (8 * sizeof(Heads) - kItems);
    if (kHasLineSlopes) line_slope = *job.slope_at(outer(), 0, column);
    wait_for_previous_kernel();
    if (job.first_boundary) heads |= segment_heads(in_memory_order(tile, job.tiles), group);
  }

  __device__ int64_t outer() const { return in_memory_order(min(line, job.shape.outer - 1), job.shape.outer); }

  __device__ Heads segment_heads(int64_t tile_in_memory, int group) const {
    __shared__ Heads of_groups[kThreads];
    of_groups[threadIdx.x] = 0;
    __syncthreads();
    const int64_t* range = job.first_boundary + tile_in_memory;
    job.boundaries().for_each(range[0], range[1], [&](int64_t position) {
      uint64_t row = in_memory_order(position - kReverse - tile_in_memory * job.tile_rows, job.tile_rows);
      if (row < job.tile_rows) atomicOr(of_groups + unsigned(row) / kItems, Heads(1) << unsigned(row) % kItems);
    });
    __syncthreads();
    return of_groups[group];
  }

  // Takes this thread's i-th item.
  __device__ Result advance(int i, In item, Slope slope, bool is_stored) {
    if (heads >> i & 1) {
      state = job.start(outer(), column);
      if (kHasLineSlopes) line_slope = *job.slope_at(outer(), 0, column);
    }
    Result result = job.advance(state, was_cut, item, kHasLineSlopes ? line_slope : slope, step);
    // The ceiling is that of the segment which is open at the thread's end.
    if (Pass::kHasCeiling && is_stored && heads >> i <= 1 && convert<float>(result.value) > convert<float>(ceiling))
      result.value = ceiling;
    if (++step == Step(job.length())) {
      if (is_stored && line < job.shape.outer) job.check(result);
      step = 0, line++;
    }
    return result;
  }

  // By a whole block. `walk(walker, stores)` must advance the walker through all its items.
  template <class Walk, class Of = Operator>
  __device__ void scan(int tile, int strip, int lane_bits, Run<Of>* of_warps, Walk walk) {
    Walker ahead = *this;
    walk(ahead, std::false_type());
    bool has_head = heads || ahead.was_cut;
    Run<Of> own{Pass::summarize(ahead.state, has_head), has_head};
    if constexpr (kIsRecurrence) {
      bool is_padding = step < 0 || line >= job.shape.outer;
      if (!isfinite(own.state.slope) && !has_head && !is_padding)
        own.state = job.compose<typename SerialPass<Of>::Serial>(outer(), step, kItems, column);
    }
    auto [before, total] = scan_block<kThreads, kSpan>(own, of_warps, 1 << lane_bits);
    if (job.slots) {
      int64_t since_line = max(Place(job, tile, 0).step, int64_t(0));
      int oldest = tile - int(ceil_div(since_line, (kThreads >> lane_bits) * kItems));
      before = job.tree(strip, lane_bits).exchange<kThreads, kSpan, kFanIn>(tile, oldest, total, of_warps).then(before);
    }
    state = Pass::resume(before.state);
    if constexpr (Pass::kHasCeiling) ceiling = Of::result(before.then(own).state);
    walk(*this, std::true_type());
  }
};

template <auto kKernel>
Answer launch_tiles(cudaStream_t stream, const Job& arguments, const Tiling& tiling, Scratch scratch,
                    int shared_bytes) {
  TiledJob job{arguments, tiling, (kThreads >> tiling.lane_bits) * kItems};
  job.tiles = int(ceil_div(job.rows(), job.tile_rows));
  job.strips = int(ceil_div(job.shape.inner, tiling.strip_columns));
  if (job.tiles > 1 && job.tile_rows % job.length() != 0) {
    job.strip_slots = job.tree(0, int(tiling.lane_bits)).slot_count();
    job.slots = scratch.take<TreeSlot>(job.strips * job.strip_slots);
  }
  if (job.offsets.count) job.first_boundary = scratch.take<int64_t>(job.tiles + 1);
  if (scratch.is_query) return scratch.size();

  if (scratch.used) {
    int64_t zeros = job.strips * job.strip_slots,
            searchers = job.first_boundary ? int64_t(job.tiles + 1) * kSearchLanes : 0;
    Grid grid{ceil_div(zeros > searchers ? zeros : searchers, kPrepareThreads), kPrepareThreads};
    GPUPRIMS_TRY(launch<prepare_tiles>(grid, stream, job, zeros));
  }
  return launch<kKernel>({int64_t(job.tiles) * job.strips, kThreads, shared_bytes, scratch.used > 0}, stream, job);
}
