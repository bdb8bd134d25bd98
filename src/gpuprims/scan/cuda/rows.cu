// Scans along the innermost dimension in one pass: each item is read once and written once.
//
// All rows are one flat array, and each row or segment starts with a head, so every row length takes full tiles and
// 16-byte accesses. A thread sums up its own consecutive items, the block scans those sums, tree.cuh brings the total
// of the earlier tiles, and the thread runs through its items again. Tiles are handed out by a counter, so a tile
// waits only for tiles that are running. The order of additions depends on positions alone.
#include <gpuprims/operators.cuh>

#include "boundaries.cuh"
#include "slabs.cuh"
#include "tree.cuh"

using namespace gpuprims;
PARAMETERS

constexpr int kWarps = kThreads / kWarpSize, kTileItems = kThreads * kItems;
constexpr int kGroup = kVectorBytes / (sizeof(In) < sizeof(Out) ? sizeof(In) : sizeof(Out));  // items read at once
constexpr bool kReusesSlabs = sizeof(In) == sizeof(Out);
constexpr int kWarpBytes = Slabs<In, kItems>::kWarpBytes + (kReusesSlabs ? 0 : Slabs<Out, kItems>::kWarpBytes);
constexpr int kSearchLanes = 8, kPrepareThreads = 256;

using Heads = std::conditional_t<(kItems > 32), unsigned long long, unsigned>;  // a bit for each of a thread's items

struct Shape {
  int64_t rows;
  Divisor<uint64_t> length;
  uint64_t row_heads;  // of a thread whose first item starts a row
  int64_t offset_count, offsets_are_wide, prefetch_bytes;
};

struct Job {
  Shape shape;
  int64_t items;
  const In* input;
  Out* output;
  Boundaries boundaries;
  Tree<Operator> tree;  // has no slots when no row crosses from one tile into the next
  unsigned* next_tile;
  int64_t* first_boundary;  // of each tile, and one past the last; null without offsets
};

// Counts from the end in a reversed scan.
template <class T>
__device__ T in_memory_order(T i, std::common_type_t<T> count) {
  return kReverse ? count - 1 - i : i;
}

__global__ __launch_bounds__(kPrepareThreads) void prepare_rows(Job job, uint64_t* zeros, int64_t zero_count) {
  let_next_kernel_start();
  int64_t thread = int64_t(blockIdx.x) * kPrepareThreads + threadIdx.x, tile = thread / kSearchLanes;
  for (int64_t i = thread; i < zero_count; i += int64_t(gridDim.x) * kPrepareThreads) zeros[i] = 0;
  if (!job.first_boundary || tile > job.tree.tiles) return;
  // A boundary makes a head of the item after it, or in a reversed scan of the item before it. The first and last
  // tiles take what lies beyond them, so that every offset is checked.
  int64_t found = tile == job.tree.tiles ? job.boundaries.count()
                  : tile == 0            ? 0
                                         : job.boundaries.count_before<kSearchLanes>(tile * kTileItems + kReverse);
  if (thread % kSearchLanes == 0) job.first_boundary[tile] = found;
}

__device__ Heads segment_heads(const Job& job, int64_t tile_in_memory) {
  __shared__ Heads heads[kThreads];
  heads[threadIdx.x] = 0;
  __syncthreads();
  const int64_t* range = job.first_boundary + tile_in_memory;
  job.boundaries.for_each(range[0], range[1], [&](int64_t position) {
    uint64_t item = in_memory_order(position - kReverse - tile_in_memory * kTileItems, kTileItems);
    if (item < kTileItems) atomicOr(heads + item / kItems, Heads(1) << item % kItems);
  });
  __syncthreads();
  return heads[threadIdx.x];
}

__global__ __launch_bounds__(kThreads) void scan_rows(const __grid_constant__ Job job) {
  extern __shared__ __align__(128) char memory[];
  __shared__ Run<Operator> of_warps[kWarps];
  __shared__ int ticket;
  int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize, tiles = job.tree.tiles;

  int tile = blockIdx.x;
  if (kTicket && job.tree.slots) {
    wait_for_previous_kernel();
    if (threadIdx.x == 0) ticket = atomicAdd(job.next_tile, 1);
    __syncthreads();
    tile = ticket;
  }

  // Load.
  Slabs<In, kItems> in{reinterpret_cast<In*>(memory + warp * kWarpBytes)};
  Slabs<Out, kItems> out{reinterpret_cast<Out*>(memory + warp * kWarpBytes + (kReusesSlabs ? 0 : in.kWarpBytes))};
  int64_t tile_in_memory = in_memory_order(tile, tiles);
  int64_t warp_first = tile_in_memory * kTileItems + in_memory_order(warp, kWarps) * in.kWarpItems;
  in.load(job.input + warp_first, job.items - warp_first);
  if (int64_t ahead = tile + job.shape.prefetch_bytes / (kTileItems * sizeof(In));
      threadIdx.x == 0 && ahead > tile && ahead < tiles - 1) {
    prefetch(job.input + in_memory_order(ahead, tiles) * kTileItems, kTileItems * sizeof(In));
  }

  // Find the heads. A reversed scan starts with the padding of its last tile, which its first head then cuts off.
  const Divisor<uint64_t>& length = job.shape.length;
  auto position_in_row = [&](int64_t step) {
    return step <= 0 ? step : step - int64_t(length.divide(step) * length.value);
  };
  int64_t tile_step = int64_t(tile) * kTileItems - (kReverse ? int64_t(tiles) * kTileItems - job.items : 0);
  int64_t position = position_in_row(tile_step + threadIdx.x * kItems);
  int64_t until_row = position <= 0 ? -position : length.value - position;
  Heads heads = until_row < kItems ? Heads(job.shape.row_heads << until_row) : 0;
  wait_for_previous_kernel();
  if (job.first_boundary) heads |= segment_heads(job, tile_in_memory);
  if (kItems < 32) heads &= Heads((uint64_t(1) << kItems % 32) - 1);
  wait_for_copies();
  __syncwarp();

  // Runs through this thread's items in the order of the scan.
  auto walk = [&](Operator::State state, auto writes) {
    int slab = in_memory_order(lane, kWarpSize) * kItems;
#pragma unroll
    for (int group = 0; group < kItems / kGroup; group++) {
      int first = slab + in_memory_order(group, kItems / kGroup) * kGroup;
      auto items = in.read<kGroup>(first);
      Vector<Out, kGroup> results;
#pragma unroll
      for (int step = 0; step < kGroup; step++) {
        int i = in_memory_order(step, kGroup);
        if (heads >> (group * kGroup + step) & 1) state = Operator::identity();
        if (kExclusive) results[i] = convert<Out>(state);
        state = Operator::combine(state, convert<Accumulator>(convert<Out>(items[i])));
        if (!kExclusive) results[i] = convert<Out>(state);
      }
      if (writes) out.write(first, results);
    }
    return state;
  };

  // Sum up the thread, the block and the earlier tiles.
  Run<Operator> own{walk(Operator::identity(), std::false_type()), heads != 0};
  auto [before, total] = scan_block<kThreads>(own, of_warps);
  if (job.tree.slots) {
    int oldest = tile - int(ceil_div(max(position_in_row(tile_step), int64_t(0)), kTileItems));
    before = job.tree.exchange<kThreads>(tile, oldest, total).then(before);
  }

  // Scan and store.
  walk(before.state, std::true_type());
  __syncwarp();
  out.store(job.output + warp_first, job.items - warp_first);
}

Answer run(cudaStream_t stream, const Shape& shape, Scratch scratch, const In* input, const void* offsets,
           Out* output) {
  int64_t length = shape.length.value, items = shape.rows * length, tiles = ceil_div(items, kTileItems);
  Job job{
      shape, items, input, output, {{offsets, shape.offset_count, shape.offsets_are_wide != 0, length}, shape.rows}};
  job.tree.tiles = int(tiles);

  bool is_chained = tiles > 1 && kTileItems % length != 0;
  if (is_chained) {
    job.next_tile = scratch.take<unsigned>(1);
    job.tree.slots = scratch.take<Slot<Operator>>(job.tree.slots_below(job.tree.kMaxLevels, int(tiles)));
  }
  int64_t zero_count = scratch.used / sizeof(uint64_t);
  if (shape.offset_count) job.first_boundary = scratch.take<int64_t>(tiles + 1);
  if (scratch.is_query) return scratch.size();

  if (scratch.used) {
    Grid grid{ceil_div((tiles + 1) * (shape.offset_count ? kSearchLanes : 1), kPrepareThreads), kPrepareThreads};
    GPUPRIMS_TRY(launch<prepare_rows>(grid, stream, job, reinterpret_cast<uint64_t*>(scratch.base), zero_count));
  }
  return launch<scan_rows>({tiles, kThreads, kWarps * kWarpBytes, scratch.used > 0}, stream, job);
}

GPUPRIMS_EXPORT(run)
