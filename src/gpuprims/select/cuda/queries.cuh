// A query asks for consecutive ranks of one row, or of one segment of it. One block answers it from any source that
// holds those ranks: it narrows them down to a few entries, collects these in shared memory, and sorts them. For the
// first few ranks it tries a quicker bound first.
#pragma once

#include <gpuprims/block/merge_sort.cuh>
#include <gpuprims/offsets.cuh>

#include "radix_select.cuh"

namespace gpuprims::select {

constexpr uint32_t kNoNan = ~0u;
constexpr uint32_t kMaxGuessedRanks = 16;  // more gain nothing from bound_by_lane_minima
constexpr int kMaxCountedEntries = 256;    // up to here, counting each entry's smaller ones beats a merge sort

// The input is rows of adjacent items. The results are [outer, queries, count, inner].
struct QueryShape {
  int64_t rows, length, row_stride;
  int64_t first, count;  // the ranks, unless each query has its own first
  int64_t capacity;      // the most entries that a block sorts
  int64_t offsets_are_wide, indices_are_wide, propagates_nan;
  uint64_t padding;  // the bits of the value that fills out a short segment
  Divisor<uint64_t> by_queries, by_inner;

  __host__ __device__ int64_t queries() const { return rows * int64_t(by_queries.value); }
};

template <class Bits_, bool kIsFloat>
struct Queries {
  using Bits = Bits_;
  using Row = RowEntries<Bits, kIsFloat>;
  using Entry = typename Row::Entry;
  using Key = typename Row::Order::Key;
  using Item = SortItem<Key, sizeof(Key), true>;  // the same words as an entry

  typename Row::Order order;
  QueryShape shape;
  const Bits* input;
  const int64_t* ranks;  // the first of each query of a row, or null
  const void* offsets;   // of a segment for each query of a row, or null
  Bits* values;
  void* indices;

  struct Query {
    Row row;
    uint32_t first, count;
    int64_t first_result;

    __device__ uint32_t last() const { return first + count - 1; }
    __device__ Bracket<Entry> whole_row() const { return {0, Row::all().high(), 0, row.size()}; }
  };

  // The queries of a row are neighbours, so that they meet in the L2 cache.
  __device__ Query operator[](int64_t index) const {
    int64_t row = shape.by_queries.divide(index), own = index - row * shape.by_queries.value;
    int64_t outer = shape.by_inner.divide(row), column = row - outer * shape.by_inner.value;
    int64_t begin = 0, end = shape.length;
    if (offsets) {
      Offsets edges{offsets, 0, shape.offsets_are_wide != 0, shape.length};
      assert_offsets(edges.is_valid(own) && edges.is_valid(own + 1));
      begin = edges[own], end = max(edges[own + 1], begin);
    }
    int64_t count = min(shape.count, end - begin),
            first = clamp(ranks ? ranks[own] : shape.first, 0, end - begin - count);
    return {{order, input + row * shape.row_stride, uint32_t(begin), uint32_t(end)},
            uint32_t(first),
            uint32_t(count),
            int64_t((outer * shape.by_queries.value + own) * shape.count * shape.by_inner.value) + column};
  }

  __device__ int used_position_bits() const { return bit_length(uint64_t(max(shape.length - 1, int64_t(0)))); }

  // A position of -1 gives padding. Values come from the input, since a key does not keep a zero's sign or a NaN's
  // bits.
  __device__ void write(const Query& query, int64_t place, int64_t position) const {
    write(query, place, position, position < 0 ? Bits(shape.padding) : query.row.items[position]);
  }

  __device__ void write(const Query& query, int64_t place, int64_t position, Bits value) const {
    int64_t at = query.first_result + place * int64_t(shape.by_inner.value);
    values[at] = value;
    if (shape.indices_are_wide) {
      static_cast<int64_t*>(indices)[at] = position;
    } else {
      static_cast<int32_t*>(indices)[at] = int32_t(position);
    }
  }

  __host__ int shared_bytes(int threads) const {
    int padded = int(ceil_div(shape.capacity, kSortItemsPerWarp)) * kSortItemsPerWarp;
    int entry_bytes = shape.capacity <= kMaxCountedEntries
                          ? int(shape.capacity * sizeof(Entry))
                          : std::max(SharedItems<Item>::bytes(padded), int(padded * sizeof(Entry)));
    return std::max(entry_bytes, threads * kBinsPerThread * int(sizeof(uint32_t)));
  }

  // All threads must call it. `whole` holds all of the source, and `first_nan` is that of any items outside it.
  template <class Source>
  __device__ void answer(const Query& query, const Source& source, const Bracket<Entry>& whole, uint32_t first_nan,
                         char* shared) const {
    __shared__ uint32_t collected, nan_position;
    for (int64_t place = query.count + threadIdx.x; place < shape.count; place += blockDim.x) write(query, place, -1);
    if (query.count == 0) return;
    Entry* entries = reinterpret_cast<Entry*>(shared);
    Bracket<Entry> bracket = whole;
    bool guesses = query.first == whole.before && query.count <= kMaxGuessedRanks && whole.count > shape.capacity;
#pragma unroll 1
    for (;; guesses = false) {
      if (threadIdx.x == 0) collected = 0, nan_position = first_nan;
      if (guesses) {
        bracket.high = bound_by_lane_minima<Entry>(source, query.count);
        bracket.count = min(kMaxCountedEntries, int(blockDim.x * kBinsPerThread * sizeof(uint32_t) / sizeof(Entry)));
      } else {
        bracket = narrow(source, whole, query.first, query.last(), uint32_t(shape.capacity), used_position_bits(),
                         reinterpret_cast<uint32_t*>(shared));
        bracket.count = min(bracket.count, uint32_t(shape.capacity));  // it is no more, unless the input has changed
        __syncthreads();
      }
      auto collect = [&](Entry entry) {
        if (!bracket.holds(entry)) return;
        if (uint32_t place = atomicAdd(&collected, 1); place < bracket.count) entries[place] = entry;
      };
      if (kIsFloat && shape.propagates_nan) {
        uint32_t own_nan = kNoNan;
        source.for_each([&](Entry entry) {
          collect(entry);
          if (query.row.is_nan(entry)) own_nan = min(own_nan, uint32_t(entry));
        });
        if (own_nan != kNoNan) atomicMin(&nan_position, own_nan);
      } else {
        source.for_each(collect);
      }
      __syncthreads();
      if (!guesses || collected <= bracket.count) break;
      __syncthreads();
    }

    uint32_t count = min(collected, bracket.count), skipped = query.first - bracket.before;
    if (nan_position != kNoNan) {
      for (uint32_t place = threadIdx.x; place < query.count; place += blockDim.x) write(query, place, nan_position);
    } else if (count <= kMaxCountedEntries) {
      write_by_counting(query, entries, count, skipped);
    } else {
      write_by_merging(query, entries, count, skipped);
    }
  }

 private:
  __device__ void write_by_counting(const Query& query, const Entry* entries, uint32_t count, uint32_t skipped) const {
    for (uint32_t own = threadIdx.x; own < count; own += blockDim.x) {
      Entry entry = entries[own];
      uint32_t place = -skipped;
#pragma unroll 8
      for (uint32_t other = 0; other < count; other++) place += entries[other] < entry;
      if (place < query.count) write(query, place, uint32_t(entry));
    }
  }

  __device__ void write_by_merging(const Query& query, Entry* entries, uint32_t count, uint32_t skipped) const {
    uint32_t threads = ceil_div(count, kSortItemsPerThread);
    ThreadRun<Item> items;
#pragma unroll
    for (int i = 0; i < kSortItemsPerThread; i++) {
      uint32_t at = i * threads + threadIdx.x;
      Entry entry = threadIdx.x < threads && at < count ? entries[at] : ~Entry(0);
      items[i] = Item::of(Key(entry >> kPositionBits), uint32_t(entry));
    }
    __syncthreads();
    SharedItems<Item> sorted{reinterpret_cast<uint32_t*>(entries)};
    if (threadIdx.x < threads) sort_in_thread(items);
    merge_runs_in_block(items, threads * kSortItemsPerThread, sorted);
    for (uint32_t place = threadIdx.x; place < query.count && skipped + place < count; place += blockDim.x)
      write(query, place, sorted.get(skipped + place).place());
  }
};

}  // namespace gpuprims::select
