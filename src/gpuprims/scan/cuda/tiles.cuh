// A single-pass segmented scan with decoupled look-back: all of it that rows.cu and columns.cu share.
//
// All outer * length rows form one sequence, in which each line and each segment starts with a head, so tiles are full
// whatever the length. A group of threads takes kItems consecutive rows, one column each. A thread reduces its items,
// the block scans those totals, the look-back brings the prefix of the earlier tiles, and the thread then scans its
// items. A reversed scan starts with the padding of its last tile, which its first head cuts off.
//
// Each item is read once and written once. The small kernels of tile_heads.cuh run first.
// lookback.cuh says why no block deadlocks, and why every run gives the same bits.
#pragma once

#include <gpuprims/device/lookback.cuh>
#include <gpuprims/memory.cuh>

#include "thread_scan.cuh"
#include "tile_heads.cuh"

namespace gpuprims::scan {

// Extends a ScanConfig. kSpan is as for scan_block, and kFanIn as for the look-back.
template <class Base, int kThreads_, int kItems_, int kSpan_, int kFanIn_, bool kStagesSlopes_>
struct TileConfig : Base {
  static constexpr int kThreads = kThreads_, kItems = kItems_, kSpan = kSpan_, kFanIn = kFanIn_;
  static constexpr bool kStagesSlopes = kStagesSlopes_;                       // in shared memory
  static constexpr bool kHasLineSlopes = Base::kHasSlopes && !kStagesSlopes;  // one slope serves a whole line
  static constexpr bool kOutputReusesInput = sizeof(typename Base::In) == sizeof(typename Base::Out);

  // A float32 result cannot see the last bits of its float64 state.
  using Slot = LookbackSlot<typename Base::Operator, std::is_same_v<typename Base::Accumulator, double> &&
                                                         sizeof(typename Base::Out) < sizeof(double)>;

  // A bit for each of a thread's items.
  using HeadFlags = std::conditional_t<(kItems > 32), unsigned long long, unsigned>;
  static_assert(kItems <= 8 * sizeof(HeadFlags));
};

struct Tiling {
  int64_t lane_bits, strip_columns;  // a tile is a strip of this many columns, with 2^lane_bits threads across it
  int64_t radix_bits;                // of the look-back tree
  int64_t tiles_ahead;               // the distance to the tile whose input a block prefetches
  uint64_t line_heads;               // the head flags of a thread whose first item starts a line
};

template <class C>
struct TileParams : ScanParams<C> {
  Tiling tiling;
  int tile_rows, tiles, strips;
  typename C::Slot* slots;  // null when no line crosses from one tile into the next
  int64_t strip_slots;
  TileHeads heads;

  __device__ void prefetch_ahead_of(int tile) const {
    int64_t ahead = tile + tiling.tiles_ahead, items = tile_rows * this->shape.inner;
    if (threadIdx.x != 0 || ahead == tile || ahead >= tiles - 1) return;
    int64_t first = C::in_memory_order(ahead, tiles) * items;
    prefetch_items(this->input + first, int(items));
    if (C::kStagesSlopes && this->slopes_are_dense())
      prefetch(this->slopes + first, int(items * sizeof(typename C::Slope)));
  }

  __host__ __device__ LookbackTree<typename C::Operator, typename C::Slot> lookback(int strip, int lane_bits) const {
    return {slots + strip * strip_slots, tiles, int(tiling.radix_bits), lane_bits};
  }
};

// A row's line and step, in the order of the scan. Padding that comes first has negative steps.
struct RowPosition {
  int64_t line, step;

  template <class C>
  __device__ RowPosition(const TileParams<C>& params, int tile, int row_in_tile) {
    int64_t row = int64_t(tile) * params.tile_rows + row_in_tile -
                  (C::kReverse ? int64_t(params.tiles) * params.tile_rows - params.rows() : 0);
    line = row > 0 ? params.shape.length.divide(row) : 0;
    step = row - line * params.length();
  }
};

// One thread's position and state as it scans its items of a tile. The constructor and scan() call __syncthreads(), so
// all threads must call them.
template <class C>
struct TileScanner {
  using Operator = typename C::Operator;
  using Thread = ThreadScan<Operator>;
  using Step = typename C::Step;
  using HeadFlags = typename C::HeadFlags;
  static constexpr int kThreads = C::kThreads, kItems = C::kItems;

  const TileParams<C>& params;
  int64_t column, line;
  Step step;
  HeadFlags heads;
  typename C::Slope line_slope;
  typename Thread::State state = Thread::Serial::identity();
  typename C::Out ceiling;
  bool was_cut = false;

  __device__ TileScanner(const TileParams<C>& params, int tile, int group, int64_t column)
      : params(params), column(column) {
    RowPosition first(params, tile, group * kItems);
    line = first.line, step = Step(first.step);
    int64_t until_line = first.step <= 0 ? -first.step : params.length() - first.step;
    heads = until_line < kItems ? HeadFlags(params.tiling.line_heads << until_line) : 0;
    heads &= HeadFlags(-1) >> (8 * sizeof(HeadFlags) - kItems);
    if (C::kHasLineSlopes) line_slope = *params.slope_at(outer(), 0, column);
    wait_for_previous_kernel();
    if (params.heads.first_boundary) {
      heads |= params.heads.template flags_of<HeadFlags, kThreads, kItems, C::kReverse>(
          C::in_memory_order(tile, params.tiles), group);
    }
  }

  __device__ int64_t outer() const { return C::in_memory_order(min(line, params.shape.outer - 1), params.shape.outer); }

  // Takes this thread's i-th item.
  __device__ Result<typename C::Out> advance(int i, typename C::In item, typename C::Slope slope, bool is_stored) {
    if (heads >> i & 1) {
      state = initial_state(params, outer(), column);
      if (C::kHasLineSlopes) line_slope = *params.slope_at(outer(), 0, column);
    }
    auto result = Thread::advance(params, state, was_cut, item, C::kHasLineSlopes ? line_slope : slope, step);
    // The ceiling is that of the segment which is open at the thread's end.
    if constexpr (Thread::kHasCeiling) {
      if (is_stored && heads >> i <= 1 && convert<float>(result.value) > convert<float>(ceiling))
        result.value = ceiling;
    }
    if (++step == Step(params.length())) {
      if (is_stored && line < params.shape.outer) Thread::check(params, result.value);
      step = 0, line++;
    }
    return result;
  }

  // `sweep(scanner, stores)` must advance the scanner through all its items. It runs twice: to reduce, and to store.
  template <class Sweep>
  __device__ void scan(int tile, int strip, int lane_bits, Flagged<Operator>* warp_totals, Sweep sweep) {
    TileScanner reducer = *this;
    sweep(reducer, std::false_type());
    bool has_head = heads || reducer.was_cut;
    Flagged<Operator> own{Thread::to_block_state(reducer.state, has_head), has_head};
    if constexpr (Thread::kMayRecompute) {
      bool is_padding = step < 0 || line >= params.shape.outer;
      if (Thread::is_unusable(own.state) && !has_head && !is_padding)
        own.state = Thread::recompute(params, outer(), step, kItems, column);
    }
    auto [before, total] = scan_block<kThreads, C::kSpan>(own, warp_totals, 1 << lane_bits);
    if (params.slots) {
      int64_t since_line = max(RowPosition(params, tile, 0).step, int64_t(0));
      int oldest = tile - int(ceil_div(since_line, (kThreads >> lane_bits) * kItems));
      before = params.lookback(strip, lane_bits)
                   .template exclusive_prefix<kThreads, C::kSpan, C::kFanIn>(tile, oldest, total, warp_totals)
                   .then(before);
    }
    state = Thread::from_block_state(before.state);
    if constexpr (Thread::kHasCeiling) ceiling = Operator::result(before.then(own).state);
    sweep(*this, std::true_type());
  }
};

template <auto kKernel, class C>
Status launch_tiles(cudaStream_t stream, const ScanParams<C>& arguments, const Tiling& tiling, Scratch scratch,
                    int shared_bytes) {
  TileParams<C> params{arguments, tiling, (C::kThreads >> tiling.lane_bits) * C::kItems};
  params.tiles = int(ceil_div(params.rows(), params.tile_rows));
  params.strips = int(ceil_div(params.shape.inner, tiling.strip_columns));
  if (params.tiles > 1 && params.tile_rows % params.length() != 0) {
    params.strip_slots = params.lookback(0, int(tiling.lane_bits)).slot_count();
    params.slots = scratch.take<typename C::Slot>(params.strips * params.strip_slots);
  }
  params.heads = {{params.offsets, params.shape.outer},
                  params.tiles,
                  params.tile_rows / C::kItems,
                  C::kItems,
                  params.tile_rows,
                  C::kReverse};
  params.heads.take_from(scratch);
  if (scratch.is_query) return scratch.size();

  int64_t slot_bytes = params.strips * params.strip_slots * sizeof(typename C::Slot);
  if (scratch.used) GPUPRIMS_TRY(launch_preparation(stream, params.heads, params.slots, slot_bytes));
  Grid grid{int64_t(params.tiles) * params.strips, C::kThreads, shared_bytes, scratch.used > 0};
  return launch<kKernel>(grid, stream, params);
}

}  // namespace gpuprims::scan
