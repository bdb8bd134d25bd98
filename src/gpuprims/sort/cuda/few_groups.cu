// group_by as one stable partition with a digit for each group, and one more for the ids in none. One launch reads
// the ids twice; its barrier across the grid lies between the count and the move.
#include <cooperative_groups.h>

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

__global__ __launch_bounds__(kThreads, kBlocks) void group(Index count, uint32_t groups, const Bits* ids,
                                                           uint32_t* table, Arrays order, Arrays offsets) {
  extern __shared__ uint4 shared[];
  Memory& memory = *reinterpret_cast<Memory*>(shared);
  Split& split = memory.split;
  Index share = ceil_div(ceil_div(count, kWarpItems), gridDim.x) * kWarpItems;
  Index begin = min(blockIdx.x * share, count), end = min(begin + share, count);
  auto items_from = [&](Index at) { return int(min(end - at, Index(Split::kTile))); };
  auto digit_of = [&](Key id) { return uint32_t(min(id, Key(groups))); };  // a negative id is a large key

  split.start_count();
  for (Index at = begin; at < end; at += Split::kTile) {
    Split::Hand hand(items_from(at));
    Key own[kSplitItems] = {};
    hand.load(ids + at, own);
    split.count(hand, [&](int i) { return digit_of(own[i]); });
  }
  split.finish_count(table + blockIdx.x * kDigits);
  cooperative_groups::this_grid().sync();

  split.place(table, gridDim.x, blockIdx.x, groups + 1, 0);
  if (blockIdx.x == gridDim.x - 1) {
    offsets.with_cargo([&](auto* target) {
      for (int digit = threadIdx.x; digit <= groups; digit += kThreads) target[digit] = memory.split.starts[digit];
    });
  }
  for (Index at = begin; at < end; at += Split::kTile) {
    Split::Hand hand(items_from(at));
    Key own[kSplitItems] = {};
    uint32_t slots[kSplitItems] = {};
    hand.load(ids + at, own);
    Index next = at + hand.count;
    if (threadIdx.x == 0) prefetch(ids + next, items_from(next) * sizeof(Bits));
    split.rank(hand, next == end, [&](int i) { return digit_of(own[i]); }, slots);
    split.stage(hand, slots, [&](int i) { return at + hand.place(i); }, memory.waiting, memory.staged);
    order.with_cargo([&](auto* target) { split.emit(memory.staged, memory.waiting, target, next == end, true); });
  }
}

Answer run(cudaStream_t stream, int64_t count, int64_t groups, int64_t blocks, bool has_wide_positions, Scratch scratch,
           const Bits* ids, void* order, void* offsets) {
  uint32_t* table = scratch.take<uint32_t>(blocks * kDigits);
  if (scratch.is_query) return scratch.size();
  return launch_together<group>({blocks, kThreads, sizeof(Memory)}, stream, Index(count), uint32_t(groups), ids, table,
                                Arrays{nullptr, order, has_wide_positions},
                                Arrays{nullptr, offsets, has_wide_positions});
}

GPUPRIMS_EXPORT(run)
