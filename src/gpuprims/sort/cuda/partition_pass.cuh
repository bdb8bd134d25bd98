// The count and scatter phases of sample_sort.cuh, which partition a batch of buckets by their splitters.
#pragma once

#include <gpuprims/warp/search.cuh>

#include "sample_sort_params.cuh"

namespace gpuprims::sort {

template <class Config>
struct PartitionPass {
  using Params = SampleSortParams<Config>;
  using Traits = typename Config::Traits;
  using Index = typename Config::Index;
  using BlockPartition = typename Config::BlockPartition;
  using Tile = typename BlockPartition::Tile;
  using Bits = typename Traits::Bits;
  using Key = typename Traits::Key;
  using Value = typename Traits::Value;
  using Arrays = typename Traits::Arrays;

  struct Storage {
    SplitterTable<Key> table;
    BlockPartition partition;
    typename BlockPartition::template WriteBuffer<Bits> key_buffer;
    typename BlockPartition::template WriteBuffer<Value> value_buffer;
    union alignas(kVectorBytes) {
      Bits keys[BlockPartition::kSlots];
      Value values[BlockPartition::kSlots];
    } staged;
  };

  __device__ static void count(const Params& params, const Round& round, uint32_t task, Storage& storage) {
    for_each_slice(params, round, task, [&](const BlockSlice& slice) { count_slice(params, slice, storage); });
  }

  // It also adds the new buckets to the work queue.
  __device__ static void scatter(const Params& params, const Round& round, uint32_t task, Storage& storage) {
    for_each_slice(params, round, task, [&](const BlockSlice& slice) { scatter_slice(params, slice, storage); });
  }

  __device__ static void prefetch_items(const Arrays& from, Index begin, int count) {
    from.with_keys([&](auto* keys) { prefetch(keys + begin, count * sizeof(*keys)); });
    if (kHasValues && from.values) prefetch(from.narrow_values() + begin, count * sizeof(Value));
  }

 private:
  static constexpr bool kHasValues = Traits::kHasValues;
  // Each possible key then has a digit.
  static constexpr bool kHasByteKeys = sizeof(Bits) == 1 && BlockPartition::kUsableDigits == kMaxSplitterDigits;
  static constexpr int kThreads = Config::kThreads, kDigits = Config::kDigits;
  static constexpr int kItems = Config::kTileItemsPerThread, kTileItems = BlockPartition::kTileItems;
  static constexpr uint32_t kMinChunks = 4;  // of a task, since each reads the counts of all the tasks of its bucket

  // The range of one bucket that one task partitions.
  struct BlockSlice {
    Bucket<Index> bucket;
    int number;                  // of the bucket in its batch
    int first_task, tasks, row;  // the tasks that work on the bucket, and this one's index among them
    Index begin, end;

    // The bucket's table of counts, with a row for each of its tasks.
    __device__ uint32_t* counts(const Params& params) const { return params.counts + (first_task + number) * kDigits; }
    __device__ int items_from(Index at) const { return at < end ? int(min(end - at, Index(kTileItems))) : 0; }
  };

  // Balances the load: lays the batch's buckets end to end, and gives each task an equal range of their chunks.
  template <class Use>
  __device__ static void for_each_slice(const Params& params, const Round& round, uint32_t task, Use use) {
    int batch = round.buckets;
    auto bucket_at = [&](int number) -> const Bucket<Index>& {
      return params.work.queued(round.first_bucket + number);
    };
    uint32_t origin = bucket_at(0).first_chunk;
    uint32_t chunks = bucket_at(batch - 1).first_chunk + bucket_at(batch - 1).item_chunks() - origin;
    uint32_t task_chunks = max(ceil_div(chunks, gridDim.x), kMinChunks);
    uint32_t from = task * task_chunks, to = min(from + task_chunks, chunks);
    int number = cooperative_partition_point<kWarpSize>(
        1, batch, [&](int64_t i) { return bucket_at(i).first_chunk - origin <= from; });
    for (number--; from < to; number++) {
      Bucket<Index> bucket = bucket_at(number);
      uint32_t start = bucket.first_chunk - origin, end = start + bucket.item_chunks();
      int first_task = start / task_chunks, tasks = (end - 1) / task_chunks - first_task + 1;
      if (from < end) {
        Index stop = to < end ? Index(to - start) * kChunkItems : bucket.count;
        use(BlockSlice{bucket, number, first_task, tasks, int(task) - first_task,
                       bucket.begin + Index(from - start) * kChunkItems, bucket.begin + stop});
      }
      from = start + bucket.chunks();
    }
  }

  // Starts with __syncthreads(), and the caller needs another before it reads the table.
  __device__ static void load_splitter(const SplitterTable<Key>& table, Storage& storage) {
    __syncthreads();
    for (int i = threadIdx.x; i < sizeof(table) / kVectorBytes; i += kThreads) {
      copy_async<kVectorBytes>(reinterpret_cast<uint4*>(&storage.table) + i,
                               reinterpret_cast<const uint4*>(&table) + i);
    }
    wait_for_copies();
  }

  __device__ static void count_slice(const Params& params, const BlockSlice& slice, Storage& storage) {
    load_splitter(params.tables[slice.number], storage);
    storage.partition.start_count();
    Splitter<Key> splitter = storage.table.splitter;
    Key outliers = 0;
    params.source_of(slice.bucket).with_keys([&](auto* keys) {
      using Stored = std::remove_pointer_t<decltype(keys)>;
      // Backwards, so that the scatter starts with what the L2 cache still holds.
      for (int number = int((slice.end - slice.begin - 1) / kTileItems); number >= 0; number--) {
        Index at = slice.begin + Index(number) * kTileItems;
        Tile tile(slice.items_from(at));
        std::common_type_t<Stored, Key> bits[kItems] = {};
        tile.load(keys + at, bits);
        if constexpr (sizeof(Stored) > sizeof(Bits)) {
          bool fits = true;
          tile.for_all([&](int i) { fits &= bits[i] == widen<Stored>(Bits(bits[i])); });
          if (!__all_sync(kAllLanes, fits)) return void(params.work.totals->has_wide_key = true);
        }
        auto key_of = [&](int i) {
          Key key = params.order.encode(Key(bits[i]));
          outliers |= key ^ splitter.clamped(key);
          return key;
        };
        uint32_t digits[kItems] = {};
        storage.table.template find_digits<kHasByteKeys>(splitter, tile, key_of, digits);
        storage.partition.count(tile, [&](int i) { return digits[i]; });
      }
    });
    if (splitter.is_exact && outliers) params.tables[slice.number].splitter.has_outlier = true;
    storage.partition.finish_count(slice.counts(params) + slice.row * kDigits);
  }

  // Whether this partition sorts the bucket, and can write the result without overwriting items yet to be read.
  __device__ static bool is_last_pass(const Bucket<Index>& bucket, const Storage& storage) {
    const Index* starts = storage.partition.starts;
    if (!storage.table.splitter.is_final()) return false;
    if (bucket.buffer != kSecondCopy || !kHasValues || sizeof(Bits) < 8) return true;
    int digit = partition_point(0, kDigits, [&](int i) { return starts[i + 1] == bucket.begin; });
    return starts[digit + 1] - bucket.begin == bucket.count;  // all keys are equal, so each tile stays where it is
  }

  // With an exact splitter, whether the counts alone tell the keys' bits. Calls __syncthreads() once, so all threads
  // must call it.
  __device__ static bool are_keys_known(const typename Traits::Order& order, const Storage& storage) {
    bool has_ambiguous = false;
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) {
      has_ambiguous |= order.is_ambiguous(storage.table.splitter.low + digit) &&
                       storage.partition.starts[digit + 1] > storage.partition.starts[digit];
    }
    return !__syncthreads_or(has_ambiguous);
  }

  // Writes this slice's range of the sorted keys from their counts, as a counting sort does.
  __device__ static void fill_keys(const Params& params, const BlockSlice& slice, const Storage& storage) {
    params.result.with_keys([&](auto* keys) {
      using Stored = std::remove_pointer_t<decltype(keys)>;
      constexpr int kVectorKeys = kVectorBytes / sizeof(Stored);
      const Index* starts = storage.partition.starts;
      int digit = partition_point(0, kDigits, [&](int i) { return starts[i + 1] <= slice.begin; });
      auto key_at = [&](Index at) {
        while (starts[digit + 1] <= at) digit++;
        return widen<Stored>(params.order.decode(storage.table.splitter.low + digit));
      };
      for (Index at = slice.begin - slice.begin % kWarpSize + threadIdx.x * kVectorKeys; at < slice.end;
           at += kThreads * kVectorKeys) {
        Vector<Stored, kVectorKeys> same;
        Stored key = key_at(at);
        for (Stored& item : same.items) item = key;
        if (is_aligned(keys) && at >= slice.begin && at + kVectorKeys <= min(slice.end, starts[digit + 1])) {
          store_vector(keys + at, same);
        } else {
          for (Index i = max(at, slice.begin); i < min(at + kVectorKeys, slice.end); i++) keys[i] = key_at(i);
        }
      }
    });
  }

  __device__ static void scatter_tiles(const Params& params, const BlockSlice& slice, const Arrays& to, bool moves_keys,
                                       Storage& storage) {
    Arrays from = params.source_of(slice.bucket);
    BlockPartition& partition = storage.partition;
    Index row_begin = Traits::kHasPositions ? slice.begin - slice.begin % Index(params.sizes.length) : 0;
    auto load_keys = [&](Index at, Key(&bits)[kItems]) {
      for (Key& item : bits) item = 0;
      from.with_keys([&](auto* keys) { Tile(slice.items_from(at)).load(keys + at, bits); });
    };
    Key bits[kItems];
    load_keys(slice.begin, bits);
    for (Index at = slice.begin; at < slice.end; at += kTileItems) {
      Tile tile(slice.items_from(at));
      Index next = at + kTileItems;
      bool is_last = next >= slice.end;
      Splitter<Key> splitter = storage.table.splitter;
      uint32_t slots[kItems] = {};
      storage.table.template find_digits<kHasByteKeys>(
          splitter, tile, [&](int i) { return params.order.encode(bits[i]); }, slots);
      partition.rank(tile, is_last, [&](int i) { return slots[i]; }, slots);

      // Each load is in flight while the array before it is written.
      auto store_keys = [&](auto* keys) {
        partition.store(storage.staged.keys, storage.key_buffer, keys, is_last, !kHasValues);
      };
      if (moves_keys) {
        partition.stage(tile, slots, [&](int i) { return bits[i]; }, storage.key_buffer, storage.staged.keys);
      }
      if constexpr (kHasValues) {
        std::common_type_t<Value, uint32_t> values[kItems];
        for (int i = 0; i < kItems; i++) values[i] = at - row_begin + tile.place(i);
        if (Traits::kHasPayload || from.values) tile.load(from.narrow_values() + at, values);
        if (moves_keys) to.with_keys(store_keys);
        partition.stage(tile, slots, [&](int i) { return values[i]; }, storage.value_buffer, storage.staged.values);
        load_keys(next, bits);
        to.with_values(
            [&](auto* target) { partition.store(storage.staged.values, storage.value_buffer, target, is_last, true); });
      } else {
        load_keys(next, bits);
        to.with_keys(store_keys);
      }
    }
  }

  __device__ static void scatter_slice(const Params& params, const BlockSlice& slice, Storage& storage) {
    BlockPartition& partition = storage.partition;
    if (threadIdx.x == 0) prefetch_items(params.source_of(slice.bucket), slice.begin, slice.items_from(slice.begin));
    int digits = params.tables[slice.number].splitter.digits;
    load_splitter(params.tables[slice.number], storage);
    partition.scan_counts(slice.counts(params), slice.tasks, slice.row, digits, slice.bucket.begin);

    bool is_last = is_last_pass(slice.bucket, storage);
    // In a small sort with values, fetching the fill's code takes longer than moving the keys.
    constexpr bool kMayFill = !kHasValues || Config::kMaxLeafThreads > 0;
    bool fills_keys = kMayFill && is_last && params.result.has_keys() && are_keys_known(params.order, storage);
    if (fills_keys) fill_keys(params, slice, storage);
    if (fills_keys && !kHasValues) return;
    Buffer next = slice.bucket.buffer == kFirstCopy ? kSecondCopy : kFirstCopy;
    if (!is_last && slice.row == slice.tasks - 1) {
      for (int digit = kThreads - 1 - threadIdx.x; digit < kDigits; digit += kThreads) {
        params.work.add(partition.starts[digit], partition.starts[digit + 1] - partition.starts[digit], next);
      }
    }
    const Arrays& to = is_last ? params.result : params.buffers[next];
    scatter_tiles(params, slice, to, !kHasValues || (to.has_keys() && !fills_keys), storage);
  }
};

}  // namespace gpuprims::sort
