// Floyd and Rivest's selection, for long rows, in one read of the input.
//
// 1. bracket_by_sample draws a random sample of the row, and from it a bracket that very likely holds the wanted ranks.
// 2. filter streams the row, counts the entries below the bracket, and lists those in it. If that list may be long,
//    both steps are repeated on it.
// 3. finish answers the query from the last list. If any bracket missed a rank, or any list overflowed, it selects from
//    the whole row instead. So the sample and the order of the lists decide the speed, and never the result.
//
// For more ranks than a block can sort, it finds only the last of them. Then gather_leading lists the entries
// up to that one, in any order: packed, or as positions if keys have 64 bits. No block waits for another.
#include "queries.cuh"

using namespace gpuprims;
using namespace gpuprims::select;
PARAMETERS

using RowQueries = Queries<Bits, kIsFloat>;
using Entry = RowQueries::Entry;
using Query = RowQueries::Query;
using Leading = std::conditional_t<sizeof(Bits) == 8, int32_t, int64_t>;

constexpr int kStagedEntries = 16384 / sizeof(Entry);
constexpr int kPrefetchBytes = 16384;  // of each tile, while the bracket is still being found

struct Level {
  int64_t samples, capacity;  // of its list
  int64_t tile, tiles;        // of its source, for the filter
};

struct Levels {
  int64_t count;
  Level each[kMaxLevels];
  int64_t finish_threads;
  int64_t lists_leading;     // whether the result is all the entries up to the query's
  int64_t tenths_of_margin;  // in standard deviations of a rank in the sample
};

struct Progress {
  Bracket<Entry> brackets[kMaxLevels];
  Entry last;  // of the leading entries
  uint32_t first_nan, gathered;
};

struct SampledParams {
  RowQueries queries;
  Levels levels;
  Progress* progress;  // for each query
  Entry* lists[kMaxLevels];

  // The list that a level leaves, or one of no entries if it is no use.
  __device__ ListedEntries<Entry> list_of(int64_t index, const Query& query, int level) const {
    Bracket<Entry> bracket = progress[index].brackets[level];
    int64_t capacity = levels.each[level].capacity;
    bool is_usable = bracket.has_rank(query.first) && bracket.has_rank(query.last()) && bracket.count <= capacity;
    return {lists[level] + index * capacity, is_usable ? bracket.count : 0};
  }
};

struct Sample {
  Entry own[kSamplesPerThread];

  // One entry of each equal stratum of the source. The clock keeps any input from being unlucky on every run.
  template <class Source>
  __device__ explicit Sample(const Source& source) {
    uint32_t random = uint32_t(clock64()) + threadIdx.x * 0x9e3779b9u;
    int bits = 31 - __clz(blockDim.x * kSamplesPerThread);
#pragma unroll
    for (int i = 0; i < kSamplesPerThread; i++) {
      random = (random ^ random >> 16) * 0x45d9f3bu + 1, random = (random ^ random >> 15) * 0x2c1b3c6du;
      uint64_t stratum = i * blockDim.x + threadIdx.x;
      own[i] = source[uint32_t((stratum * source.size() + __umulhi(random, source.size())) >> bits)];
    }
  }

  template <class Use>
  __device__ void for_each(Use use) const {
#pragma unroll
    for (int i = 0; i < kSamplesPerThread; i++) use(own[i]);
  }
};

// Keeps the source's own bound wherever the sample has too few entries beyond the ranks.
__global__ __launch_bounds__(kMaxSampleThreads) void bracket_by_sample(const __grid_constant__ SampledParams params,
                                                                       int level) {
  __shared__ alignas(kVectorBytes) uint32_t bins[kMaxSampleThreads * kBinsPerThread];
  let_next_kernel_start();
  Query query = params.queries[blockIdx.x];
  Progress& progress = params.progress[blockIdx.x];
  Bracket<Entry> whole = query.whole_row();
  ListedEntries<Entry> list{};
  if (level > 0) {
    wait_for_previous_kernel();
    whole = progress.brackets[level - 1], list = params.list_of(blockIdx.x, query, level - 1);
  } else if (threadIdx.x == 0) {
    progress.first_nan = kNoNan, progress.gathered = 0;
  }
  Bracket<Entry> next{whole.low, whole.high, whole.before, 0};
  if (level == 0 || list.size()) {
    Sample sample = level == 0 ? Sample(query.row) : Sample(list);
    float samples = blockDim.x * kSamplesPerThread, margin = params.levels.tenths_of_margin * 0.1f;
    auto rank_in_sample = [&](uint32_t rank, float side) {
      float mean = float(rank - whole.before) / float(whole.count) * samples;
      return int(mean + side * margin * (sqrtf(fmaxf(mean * (1 - mean / samples), 0)) + 1) + (side > 0));
    };
    bool keeps_leading = level == 0 && params.levels.lists_leading;
    int low = keeps_leading ? 0 : rank_in_sample(query.first, -1), high = rank_in_sample(query.last() + 1, 1);
    uint32_t last = min(high, int(samples) - 1), first = min(max(low, 0), int(last)), span = last - first + 1;
    Bracket<Entry> found = narrow(sample, Bracket<Entry>{whole.low, whole.high, 0, uint32_t(samples)}, first, last,
                                  span + span / kSlackDivisor + 2, params.queries.used_position_bits(), bins);
    if (low > 0 && found.low > whole.low) next.low = found.low;
    if (high < int(samples) && found.high < whole.high) next.high = found.high;
  }
  if (threadIdx.x == 0) progress.brackets[level] = next;
}

// Appends a tile's entries that lie in [low, high] to a list, with one atomic addition to its length. It calls
// `see(entry)` for all the entries, and `store(place, entry)` for those. All threads must call it.
template <class Source, class See, class Store>
__device__ void append_entries(const Source& tile, Entry low, Entry high, uint32_t* length, See see, Store store) {
  __shared__ Entry staged[kStagedEntries];
  __shared__ uint32_t taken, first_place;
  if (threadIdx.x == 0) taken = 0;
  __syncthreads();
  tile.for_each([&](Entry entry) {
    see(entry);
    if (entry - low > high - low) return;
    if (uint32_t place = atomicAdd(&taken, 1); place < kStagedEntries) staged[place] = entry;
  });
  __syncthreads();
  uint32_t count = taken;
  if (threadIdx.x == 0 && count) first_place = atomicAdd(length, count);
  __syncthreads();
  if (count <= kStagedEntries) {
    for (uint32_t at = threadIdx.x; at < count; at += blockDim.x) store(first_place + at, staged[at]);
  } else {  // sorted input puts whole tiles into the bracket
    tile.for_each([&](Entry entry) {
      if (entry - low <= high - low) store(atomicAdd(&first_place, 1), entry);
    });
  }
  __syncthreads();
}

struct TileOfQuery {
  int64_t index;
  uint32_t tile;

  // The queries of a row take each tile together.
  __device__ TileOfQuery(const QueryShape& shape, uint32_t tiles) {
    uint32_t queries = uint32_t(shape.by_queries.value), of_rows = blockIdx.x / queries;
    index = int64_t(of_rows / tiles) * queries + blockIdx.x % queries, tile = of_rows % tiles;
  }
};

template <class Source>
__device__ Source tile_of(const Source& source, int64_t tile, int64_t size) {
  int64_t end = source.size();
  return source.part(uint32_t(min(tile * size, end)), uint32_t(min((tile + 1) * size, end)));
}

template <bool kReadsRow>
__global__ __launch_bounds__(kFilterThreads,
                             kFilterBlocksPerSm) void filter(const __grid_constant__ SampledParams params, int level) {
  const Level& own = params.levels.each[level];
  TileOfQuery place(params.queries.shape, uint32_t(own.tiles));
  Query query = params.queries[place.index];
  auto tile = [&] {
    if constexpr (kReadsRow) {
      auto items = tile_of(query.row, place.tile, own.tile);
      if (threadIdx.x == 0) prefetch(items.items + items.begin, min(int(items.size() * sizeof(Bits)), kPrefetchBytes));
      wait_for_previous_kernel();
      return items;
    } else {
      wait_for_previous_kernel();
      return tile_of(params.list_of(place.index, query, level - 1), place.tile, own.tile);
    }
  }();
  let_next_kernel_start();
  if (tile.size() == 0) return;

  __shared__ uint32_t warp_totals[kWarpSize];
  Progress& progress = params.progress[place.index];
  Bracket<Entry>& bracket = progress.brackets[level];
  Entry low = bracket.low, *list = params.lists[level] + place.index * own.capacity;
  uint32_t below = 0, first_nan = kNoNan;
  auto see = [&](Entry entry) {
    below += entry < low;
    if (kReadsRow && query.row.is_nan(entry)) first_nan = min(first_nan, uint32_t(entry));
  };
  append_entries(tile, low, bracket.high, &bracket.count, see, [&](uint32_t at, Entry entry) {
    if (at < own.capacity) list[at] = entry;
  });
  below += exclusive_sum_in_block(below, warp_totals);
  if (threadIdx.x == kFilterThreads - 1 && below) atomicAdd(&bracket.before, below);
  if (!kReadsRow || !params.queries.shape.propagates_nan) return;
  first_nan = ~max_in_warp(~first_nan);
  if (lane_index() == 0 && first_nan < *static_cast<volatile uint32_t*>(&progress.first_nan))
    atomicMin(&progress.first_nan, first_nan);
}

__global__ __launch_bounds__(kMaxThreads) void finish(const __grid_constant__ SampledParams params) {
  extern __shared__ __align__(16) char memory[];
  const RowQueries& queries = params.queries;
  Query query = queries[blockIdx.x];
  wait_for_previous_kernel();
  let_next_kernel_start();
  int level = int(params.levels.count - 1);
  Progress& progress = params.progress[blockIdx.x];
  auto answer = [&](const auto& source, const Bracket<Entry>& whole) {
    if (!params.levels.lists_leading) return queries.answer(query, source, whole, progress.first_nan, memory);
    Bracket<Entry> alone = narrow(source, whole, query.first, query.first, 1, queries.used_position_bits(),
                                  reinterpret_cast<uint32_t*>(memory));
    // The bracket of one entry may reach past the source's own.
    if (threadIdx.x == 0) progress.last = alone.high < whole.high ? alone.high : whole.high;
  };
  ListedEntries<Entry> list = params.list_of(blockIdx.x, query, level);
  list.size() ? answer(list, progress.brackets[level]) : answer(query.row, query.whole_row());
}

// The grid covers the first list, and strides over the row if that list is no use.
__global__ __launch_bounds__(kFilterThreads) void gather_leading(const __grid_constant__ SampledParams params,
                                                                 uint32_t tiles, Leading* leading) {
  TileOfQuery place(params.queries.shape, tiles);
  Query query = params.queries[place.index];
  wait_for_previous_kernel();
  Progress& progress = params.progress[place.index];
  uint32_t count = query.first + 1;
  PackedEntries packed{params.queries.used_position_bits()};
  auto gather = [&](const auto& source) {
    for (int64_t tile = place.tile; tile * kStagedEntries < source.size(); tile += tiles) {
      append_entries(
          tile_of(source, tile, kStagedEntries), 0, progress.last, &progress.gathered, [](Entry) {},
          [&](uint32_t at, Entry entry) {
            if (at < count) leading[place.index * count + at] = sizeof(Bits) == 8 ? Leading(entry) : packed.pack(entry);
          });
    }
  };
  ListedEntries<Entry> list = params.list_of(place.index, query, 0);
  list.size() ? gather(list) : gather(query.row);
}

Status run(cudaStream_t stream, const RowQueries::Row::Order& order, const QueryShape& shape, const Levels& levels,
           Scratch scratch, const Bits* input, const int64_t* ranks, Bits* values, void* indices) {
  SampledParams params{{order, shape, input, ranks, nullptr, values, indices}, levels};
  int64_t queries = shape.queries();
  params.progress = scratch.take<Progress>(queries);
  for (int level = 0; level < levels.count; level++)
    params.lists[level] = scratch.take<Entry>(queries * levels.each[level].capacity);
  if (scratch.is_query) return scratch.size();

  for (int level = 0; level < levels.count; level++) {
    const Level& own = levels.each[level];
    Grid of_samples{queries, int(own.samples / kSamplesPerThread), 0, level > 0};
    Grid of_tiles{queries * own.tiles, kFilterThreads, 0, true};
    GPUPRIMS_TRY(launch<bracket_by_sample>(of_samples, stream, params, level));
    GPUPRIMS_TRY(level ? launch<filter<false>>(of_tiles, stream, params, level)
                       : launch<filter<true>>(of_tiles, stream, params, level));
  }
  int threads = int(levels.finish_threads);
  GPUPRIMS_TRY(launch<finish>({queries, threads, params.queries.shared_bytes(threads), true}, stream, params));
  if (!levels.lists_leading) return cudaSuccess;
  int64_t tiles = ceil_div(levels.each[0].capacity, kStagedEntries);
  return launch<gather_leading>({queries * tiles, kFilterThreads, 0, true}, stream, params, uint32_t(tiles),
                                static_cast<Leading*>(indices));
}
