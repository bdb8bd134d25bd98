// group_by as one stable partition with a digit for each group, and one more for the ids in none. One kernel counts the
// ids, and the next reads them again to move them.
#include <gpuprims/partition.cuh>

using namespace gpuprims;
PARAMETERS

#include "items.cuh"

using Split = Partition<kThreads, kSplitItems, kDigits, kSector, true, Index>;

struct Memory {
  Split split;
  Split::Waiting<Cargo> waiting;
  alignas(kVectorBytes) Cargo staged[Split::kSlots];
};
static_assert(sizeof(Memory) <= kSharedLimit);

// A block's range of the ids.
struct Slice {
  Index begin, end;

  __device__ explicit Slice(Index count) {
    Index size = ceil_div(ceil_div(count, kWarpItems), gridDim.x) * kWarpItems;
    begin = min(blockIdx.x * size, count), end = min(begin + size, count);
  }

  __device__ int items_from(Index at) const { return int(min(end - at, Index(Split::kTile))); }
};

// A negative id is a large key.
__device__ inline uint32_t digit_of(Key id, uint32_t groups) { return uint32_t(min(id, Key(groups))); }

__global__ __launch_bounds__(kThreads, kBlocks) void count_groups(Index count, uint32_t groups, const Bits* ids,
                                                                  uint32_t* table) {
  extern __shared__ uint4 shared[];
  Split& split = reinterpret_cast<Memory*>(shared)->split;
  Slice slice(count);
  let_next_kernel_start();
  split.start_count();
  for (Index at = slice.begin; at < slice.end; at += Split::kTile) {
    Split::Hand hand(slice.items_from(at));
    Key own[kSplitItems] = {};
    hand.load(ids + at, own);
    split.count(hand, [&](int i) { return digit_of(own[i], groups); });
  }
  split.finish_count(table + blockIdx.x * kDigits);
}

__global__ __launch_bounds__(kThreads, kBlocks) void place_groups(Index count, uint32_t groups, const Bits* ids,
                                                                  const uint32_t* table, Arrays order, Arrays offsets) {
  extern __shared__ uint4 shared[];
  Memory& memory = *reinterpret_cast<Memory*>(shared);
  Split& split = memory.split;
  Slice slice(count);
  wait_for_previous_kernel();
  split.place(table, gridDim.x, blockIdx.x, groups + 1, 0);
  if (blockIdx.x == gridDim.x - 1) {
    offsets.with_cargo([&](auto* target) {
      for (int digit = threadIdx.x; digit <= groups; digit += kThreads) target[digit] = memory.split.starts[digit];
    });
  }
  for (Index at = slice.begin; at < slice.end; at += Split::kTile) {
    Split::Hand hand(slice.items_from(at));
    Key own[kSplitItems] = {};
    uint32_t slots[kSplitItems] = {};
    hand.load(ids + at, own);
    Index next = at + hand.count;
    bool is_last = next == slice.end;
    if (threadIdx.x == 0) prefetch(ids + next, slice.items_from(next) * sizeof(Bits));
    split.rank(hand, is_last, [&](int i) { return digit_of(own[i], groups); }, slots);
    split.stage(hand, slots, [&](int i) { return at + hand.place(i); }, memory.waiting, memory.staged);
    order.with_cargo([&](auto* target) { split.emit(memory.staged, memory.waiting, target, is_last, true); });
  }
}

Answer run(cudaStream_t stream, int64_t count, int64_t groups, int64_t blocks, bool has_wide_positions, Scratch scratch,
           const Bits* ids, void* order, void* offsets) {
  uint32_t* table = scratch.take<uint32_t>(blocks * kDigits);
  if (scratch.is_query) return scratch.size();
  Grid grid{blocks, kThreads, sizeof(Memory)};
  GPUPRIMS_TRY(launch<count_groups>(grid, stream, Index(count), uint32_t(groups), ids, table));
  grid.overlaps_previous = true;
  return launch<place_groups>(grid, stream, Index(count), uint32_t(groups), ids, table,
                              Arrays{nullptr, order, has_wide_positions}, Arrays{nullptr, offsets, has_wide_positions});
}

GPUPRIMS_EXPORT(run)
