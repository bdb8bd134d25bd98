// group_by as a stable multisplit, with a digit for each group and one more for the ids in none; see
// block/partition.cuh. One kernel counts the ids, and the next reads them again and scatters their positions.
//
// No block waits for another of its kernel, and the partition is stable, so every run gives the same result.
#include <gpuprims/block/partition.cuh>
#include <gpuprims/sort_items.cuh>

using namespace gpuprims;
PARAMETERS

using Traits = SortTraits<Bits, false, Value, ValueKind::kPositions>;
using Key = Traits::Key;
using Arrays = Traits::Arrays;
using BlockPartition = Partition<kThreads, kTileItemsPerThread, kDigits, kSectorItems, true, Index>;

constexpr int kSliceAlignment = 512;  // ids

struct Storage {
  BlockPartition partition;
  BlockPartition::WriteBuffer<Value> buffer;
  alignas(kVectorBytes) Value staged[BlockPartition::kSlots];
};
static_assert(sizeof(Storage) <= kSharedLimit);

// A block's range of the ids.
struct BlockSlice {
  Index begin, end;

  __device__ explicit BlockSlice(Index count) {
    Index size = ceil_div(ceil_div(count, kSliceAlignment), gridDim.x) * kSliceAlignment;
    begin = min(blockIdx.x * size, count), end = min(begin + size, count);
  }

  __device__ int items_from(Index at) const { return int(min(end - at, Index(BlockPartition::kTileItems))); }
};

// Key is unsigned, so a negative id counts as large.
__device__ inline uint32_t digit_of(Key id, uint32_t groups) { return uint32_t(min(id, Key(groups))); }

__global__ __launch_bounds__(kThreads, kBlocksPerSm) void count_groups(Index count, uint32_t groups, const Bits* ids,
                                                                       uint32_t* table) {
  extern __shared__ uint4 shared[];
  BlockPartition& partition = reinterpret_cast<Storage*>(shared)->partition;
  BlockSlice slice(count);
  let_next_kernel_start();
  partition.start_count();
  for (Index at = slice.begin; at < slice.end; at += BlockPartition::kTileItems) {
    BlockPartition::Tile tile(slice.items_from(at));
    Key own[kTileItemsPerThread] = {};
    tile.load(ids + at, own);
    partition.count(tile, [&](int i) { return digit_of(own[i], groups); });
  }
  partition.finish_count(table + blockIdx.x * kDigits);
}

__global__ __launch_bounds__(kThreads, kBlocksPerSm) void scatter_groups(Index count, uint32_t groups, const Bits* ids,
                                                                         const uint32_t* table, Arrays order,
                                                                         Arrays offsets) {
  extern __shared__ uint4 shared[];
  Storage& storage = *reinterpret_cast<Storage*>(shared);
  BlockPartition& partition = storage.partition;
  BlockSlice slice(count);
  wait_for_previous_kernel();
  partition.scan_counts(table, gridDim.x, blockIdx.x, groups + 1, 0);
  if (blockIdx.x == gridDim.x - 1) {
    offsets.with_values([&](auto* target) {
      for (int digit = threadIdx.x; digit <= groups; digit += kThreads) target[digit] = partition.starts[digit];
    });
  }
  for (Index at = slice.begin; at < slice.end; at += BlockPartition::kTileItems) {
    BlockPartition::Tile tile(slice.items_from(at));
    Key own[kTileItemsPerThread] = {};
    uint32_t slots[kTileItemsPerThread] = {};
    tile.load(ids + at, own);
    Index next = at + tile.count;
    bool is_last = next == slice.end;
    if (threadIdx.x == 0) prefetch(ids + next, slice.items_from(next) * sizeof(Bits));
    partition.rank(tile, is_last, [&](int i) { return digit_of(own[i], groups); }, slots);
    partition.stage(tile, slots, [&](int i) { return at + tile.place(i); }, storage.buffer, storage.staged);
    order.with_values([&](auto* target) { partition.store(storage.staged, storage.buffer, target, is_last, true); });
  }
}

Status run(cudaStream_t stream, int64_t count, int64_t groups, int64_t blocks, bool has_wide_positions, Scratch scratch,
           const Bits* ids, void* order, void* offsets) {
  uint32_t* table = scratch.take<uint32_t>(blocks * kDigits);
  if (scratch.is_query) return scratch.size();
  Grid grid{blocks, kThreads, sizeof(Storage)};
  GPUPRIMS_TRY(launch<count_groups>(grid, stream, Index(count), uint32_t(groups), ids, table));
  grid.overlaps_previous = true;
  return launch<scatter_groups>(grid, stream, Index(count), uint32_t(groups), ids, table,
                                Arrays{nullptr, order, has_wide_positions},
                                Arrays{nullptr, offsets, has_wide_positions});
}
