// An LSD radix sort of rows of 16-bit keys with values: two stable partitions, by the low byte and then the high one.
// See block/partition.cuh. Each pass is a kernel that counts and one that scatters, so it reads the keys twice and the
// values once, and writes both once. The keys move as their own bits, so zeros and NaNs keep theirs.
//
// No block waits for another of its kernel, and the partitions are stable, so every run gives the same result.
#include <gpuprims/block/partition.cuh>
#include <gpuprims/sort_items.cuh>

using namespace gpuprims;
PARAMETERS

constexpr int kDigitBits = 8, kItems = kTileItemsPerThread;
static_assert(kDigits == 1 << kDigitBits);

using Traits = SortTraits<Bits, kIsFloat, Value, kValueKind>;
using Arrays = Traits::Arrays;
using BlockPartition = Partition<kThreads, kItems, kDigits, kSectorItems, true, uint32_t>;
using Tile = BlockPartition::Tile;

struct Storage {
  BlockPartition partition;
  BlockPartition::WriteBuffer<Bits> key_buffer;
  BlockPartition::WriteBuffer<Value> value_buffer;
  union alignas(kVectorBytes) {
    Bits keys[BlockPartition::kSlots];
    Value values[BlockPartition::kSlots];
  } staged;
};
static_assert(sizeof(Storage) <= kSharedLimit);

struct RadixPass {
  Traits::Order order;
  uint32_t length, slices, slice_items, shift;  // a row has that many slices, one for each block
  Arrays from, to;
  uint32_t* counts;  // [rows, slices, digits]

  __device__ uint32_t digit_of(uint32_t bits) const { return order.encode(bits) >> shift & (kDigits - 1); }
};

// A block's range of the items.
struct BlockSlice {
  uint32_t row, number, row_begin, begin, end;

  __device__ explicit BlockSlice(const RadixPass& pass) : row(blockIdx.x / pass.slices) {
    number = blockIdx.x - row * pass.slices, row_begin = row * pass.length;
    begin = row_begin + number * pass.slice_items, end = min(begin + pass.slice_items, row_begin + pass.length);
  }

  __device__ int items_from(uint32_t at) const { return at < end ? min(end - at, BlockPartition::kTileItems) : 0; }
};

__global__ __launch_bounds__(kThreads) void count_digits(const __grid_constant__ RadixPass pass) {
  extern __shared__ uint4 shared[];
  BlockPartition& partition = reinterpret_cast<Storage*>(shared)->partition;
  BlockSlice slice(pass);
  let_next_kernel_start();
  partition.start_count();
  wait_for_previous_kernel();
  for (uint32_t at = slice.begin; at < slice.end; at += BlockPartition::kTileItems) {
    Tile tile(slice.items_from(at));
    uint32_t bits[kItems] = {}, ahead = at + 2 * BlockPartition::kTileItems;
    tile.load(pass.from.keys + at, bits);
    if (threadIdx.x == 0 && ahead < slice.end) prefetch(pass.from.keys + ahead, slice.items_from(ahead) * sizeof(Bits));
    partition.count(tile, [&](int i) { return pass.digit_of(bits[i]); });
  }
  partition.finish_count(pass.counts + blockIdx.x * kDigits);
}

__global__ __launch_bounds__(kThreads) void scatter_digits(const __grid_constant__ RadixPass pass) {
  extern __shared__ uint4 shared[];
  Storage& storage = *reinterpret_cast<Storage*>(shared);
  BlockPartition& partition = storage.partition;
  BlockSlice slice(pass);
  let_next_kernel_start();
  wait_for_previous_kernel();
  uint32_t bits[kItems] = {};
  Tile(slice.items_from(slice.begin)).load(pass.from.keys + slice.begin, bits);
  partition.scan_counts(pass.counts + slice.row * pass.slices * kDigits, pass.slices, slice.number, kDigits,
                        slice.row_begin);
  for (uint32_t at = slice.begin; at < slice.end; at += BlockPartition::kTileItems) {
    Tile tile(slice.items_from(at));
    uint32_t slots[kItems] = {}, next = at + BlockPartition::kTileItems;
    bool is_last = next >= slice.end;
    partition.rank(tile, is_last, [&](int i) { return pass.digit_of(bits[i]); }, slots);

    // Each load is in flight while the array before it is written.
    if (pass.to.has_keys()) {
      partition.stage(tile, slots, [&](int i) { return bits[i]; }, storage.key_buffer, storage.staged.keys);
    }
    std::common_type_t<Value, uint32_t> values[kItems];
    for (int i = 0; i < kItems; i++) values[i] = at - slice.row_begin + tile.place(i);
    if (Traits::kHasPayload || pass.from.values) tile.load(pass.from.narrow_values() + at, values);
    if (pass.to.has_keys()) partition.store(storage.staged.keys, storage.key_buffer, pass.to.keys, is_last, false);
    partition.stage(tile, slots, [&](int i) { return values[i]; }, storage.value_buffer, storage.staged.values);
    for (uint32_t& item : bits) item = 0;
    Tile(slice.items_from(next)).load(pass.from.keys + next, bits);
    pass.to.with_values(
        [&](auto* target) { partition.store(storage.staged.values, storage.value_buffer, target, is_last, true); });
  }
}

Status run(cudaStream_t stream, const Traits::Order& order, int64_t rows, int64_t length, int64_t slice_items,
           bool has_wide_positions, Scratch scratch, Bits* keys, void* payload, const void* /*offsets*/,
           Bits* sorted_keys, void* sorted_values) {
  int64_t slices = ceil_div(length, slice_items);
  uint32_t* counts = scratch.take<uint32_t>(rows * slices * kDigits);
  Arrays between{scratch.take<Bits>(rows * length), scratch.take<Value>(rows * length)};
  if (scratch.is_query) return scratch.size();
  Arrays arrays[] = {{keys, payload}, between, {sorted_keys, sorted_values, has_wide_positions}};
  Grid grid{rows * slices, kThreads, sizeof(Storage)};
  for (uint32_t byte = 0; byte < sizeof(Bits); byte++) {
    RadixPass pass{order,
                   uint32_t(length),
                   uint32_t(slices),
                   uint32_t(slice_items),
                   byte * kDigitBits,
                   arrays[byte],
                   arrays[byte + 1],
                   counts};
    GPUPRIMS_TRY(launch<count_digits>(grid, stream, pass));
    grid.overlaps_previous = true;
    GPUPRIMS_TRY(launch<scatter_digits>(grid, stream, pass));
  }
  return cudaSuccess;
}
