// A load-balanced segmented reduction of wide or gathered rows, in the order of chunking.cuh: a sparse matrix times a
// dense one, for any operator.
//
// 1. partition_chunks cuts the merge path of the items and the segments' ends into equal tiles.
// 2. reduce_chunks gives each chunk to the tile in which it starts. A block takes one strip of a tile's columns, and
//    each group of its threads an equal share of the chunks, with several rows in flight. A segment of one chunk is
//    written at once; other chunks leave a partial result in scratch.
// 3. join_chunks climbs the trees of the longer segments. The thread that finishes a node's last child goes on to it.
//
// Each item is read once. No block waits for another, and only counters are atomic, so every run gives the same bits.
#pragma once

#include <gpuprims/warp/search.cuh>

#include "chunking.cuh"

namespace gpuprims::segment_reduce {

constexpr int kSearchLanes = 8, kSearchThreads = 256, kJoinThreads = 128;
constexpr int kJoinBlocksPerSm = 4;  // which leaves registers for all the loads in flight

// Outer rows that share their offsets count as more columns. Those that have their own are separate batches.
struct ChunkTiling {
  int64_t batches, vectors;  // and the vectors of columns in each
  int64_t lanes;             // threads in a group, each with one vector
  int64_t tile_steps;
  int64_t finishes_strips_in_turn;  // so that a strip of a gathered table stays in the L2 cache
  int64_t join_blocks;              // the most that are worth launching
  Divisor<uint64_t> by_vectors, by_row_vectors;
};

// A node on the lowest level of a segment's tree.
struct JoinTask {
  int64_t batch, segment, first_chunk;
};

// `Source` is one like Items of items.cuh.
template <class Config_, class Source_>
struct ChunkParams : ReduceParams<Config_> {
  using Config = Config_;
  using Source = Source_;
  using State = typename Config::State;
  using ReduceParams<Config>::shape;

  Source source;
  ChunkTiling tiling;
  int64_t tiles, windows;  // of a batch; a window is an aligned range of kChunkItems positions
  int64_t strips, counter_count;
  int64_t* ends_before;  // how many segments end before each tile, and before the end of the path
  State* partials;
  JoinTask* tasks;
  unsigned long long* task_count;
  unsigned* counters;  // of finished children, for each vector of the nodes above the lowest level

  __device__ Offsets offsets_of(int64_t batch) const {
    Offsets own = this->offsets;
    own.data = static_cast<const char*>(own.data) + batch * own.count * (own.is_wide ? 8 : 4);
    return own;
  }

  // At most one full chunk starts in a window, and one short chunk that follows a full one.
  __device__ State* partial(int64_t batch, int64_t start, bool is_short, int64_t vector) const {
    return partials + (2 * (batch * windows + uint64_t(start) / kChunkItems) + is_short) * tiling.vectors + vector;
  }

  using Place = VectorPlace<Config::kWidth>;

  __device__ Place place_of(int64_t batch, int64_t vector) const {
    int64_t outer = tiling.by_row_vectors.divide(vector),
            in_row = vector - outer * int64_t(tiling.by_row_vectors.value);
    if (!Config::kIsRagged) return {batch + outer, in_row * Config::kWidth};
    uint32_t step = uint32_t(tiling.by_row_vectors.value), last = (Config::kWidth - 1) * step;
    return {batch + outer, in_row, {step, in_row + last < shape.columns ? last : last - step}};
  }

  __device__ int64_t result_at(Place place, int64_t segment) const {
    return (place.outer * shape.segments + segment) * shape.columns + place.column;
  }

  // Results are not read again here, so they should not push the gathered rows out of the cache.
  template <class Length>
  __device__ void finish(const State& state, Length length, int64_t at, const Place& place) const {
    this->template write<typename Config::Operator, Caching::kStreaming>(state, length, at, place.columns);
  }
};

template <class Params>
__global__ __launch_bounds__(kSearchThreads) void partition_chunks(const __grid_constant__ Params params) {
  let_next_kernel_start();
  const ReduceShape& shape = params.shape;
  int64_t thread = int64_t(blockIdx.x) * kSearchThreads + threadIdx.x, threads = int64_t(gridDim.x) * kSearchThreads;
  if (thread == 0) *params.task_count = 0;
  for (int64_t at = thread; at < params.counter_count; at += threads) params.counters[at] = 0;
  params.check_indices();
  // The tiles check the ids that the offsets cover.
  params.source.check(thread, params.offsets[0], threads);
  params.source.check(params.offsets[shape.segments] + thread, shape.rows, threads);

  int64_t edge = thread / kSearchLanes, batch = edge / (params.tiles + 1), tile = edge - batch * (params.tiles + 1);
  if (batch >= params.tiling.batches) return;
  Offsets offsets = params.offsets_of(batch);
  int64_t step = tile * params.tiling.tile_steps, origin = offsets[0];
  int64_t guess = int64_t(double(step) * double(shape.segments) / double(shape.rows + shape.segments));
  auto is_before = [&](int64_t segment) { return offsets[segment + 1] - origin + segment < step; };
  // The last tile takes all the ends that are left, so that every offset is checked.
  int64_t ends = tile == params.tiles
                     ? shape.segments
                     : partition_point_near<kSearchLanes>(guess, 0, min(shape.segments, step), is_before);
  if (thread % kSearchLanes == 0) params.ends_before[edge] = ends;
}

// Stands at the first item of a chunk: | 1 + the segment, counted from the tile's first : 15 | has other chunks : 1 |.
struct ChunkHead {
  uint16_t bits;

  __device__ static ChunkHead of(int segment, bool is_partial) { return {uint16_t((segment + 1) * 2 + is_partial)}; }
  __device__ static ChunkHead past_the_last() { return {1}; }

  __device__ explicit operator bool() const { return bits != 0; }
  __device__ int segment() const { return bits / 2 - 1; }
  __device__ bool is_partial() const { return bits % 2; }
};

// Its positions count from `first_position`. Its last chunk may reach beyond its own items.
struct ChunkTile {
  int64_t batch, first_segment, first_position;
  int items, ends;
  uint32_t* rows;
  ChunkHead* heads;
  int* shares;  // where each group's chunks start, and where the last group's end

  __host__ __device__ static int capacity(int64_t tile_steps) { return int(tile_steps) + kChunkItems; }
};

// Ids stream through the cache, and leave it to the rows that they gather.
__device__ inline int64_t read_once(const Offsets& ids, int64_t at) {
  return ids.is_wide ? __ldcs(static_cast<const int64_t*>(ids.data) + at)
                     : __ldcs(static_cast<const int32_t*>(ids.data) + at);
}

template <int kThreads, class Params>
__device__ void stage_rows(const Params& params, const ChunkTile& tile) {
  const auto& source = params.source;
  int count = int(min(int64_t(tile.items + kChunkItems - 1), params.shape.rows - tile.first_position));
  if (!source.gather.data) {
    for (int at = threadIdx.x; at < count; at += kThreads) tile.rows[at] = at;
    return;
  }
  bool are_in_range = true;
#pragma unroll 4
  for (int at = threadIdx.x; at < count; at += kThreads) {
    uint64_t id = read_once(source.gather, tile.first_position + at), last = source.shape.data_rows - 1;
    are_in_range &= id <= last;
    tile.rows[at] = uint32_t(min(id, last));
  }
  if (source.shape.checks_gather) assert_gather(are_in_range);
}

// Marks the heads of the chunks that start in the tile, deals them to the groups, and lists their nodes if `lists`.
// Returns whether this thread met an empty segment.
template <int kThreads, class Params>
__device__ bool mark_chunks(const Params& params, const ChunkTile& tile, int groups, bool lists) {
  const ReduceShape& shape = params.shape;
  Offsets offsets = params.offsets_of(tile.batch);
  int share = max(ceil_div(tile.items, groups), 1);
  int segments = int(min(int64_t(tile.ends + 1), shape.segments - tile.first_segment));
  bool has_empty = false, is_valid = true;
#pragma unroll 1
  for (int own = threadIdx.x; own < segments; own += kThreads) {
    int64_t segment = tile.first_segment + own, begin = offsets.raw(segment), end = offsets.raw(segment + 1);
    is_valid &= 0 <= begin && begin <= end && end <= shape.rows;
    begin = clamp(begin, 0, shape.rows) - tile.first_position, end = clamp(end, 0, shape.rows) - tile.first_position;
    has_empty |= begin >= end;
    if (begin >= min(end, int64_t(tile.items)) || end <= 0) continue;

    bool is_partial = end - begin > kChunkItems;
    int64_t chunk = begin < 0 ? -begin / kChunkItems : 0;  // the first that reaches into the tile
    int limit = int(min(end, int64_t(tile.items + kChunkItems)));
#pragma unroll 1
    for (int start = int(begin + chunk * kChunkItems); start < min(limit, tile.items); start += kChunkItems, chunk++) {
      int stop = min(start + kChunkItems, limit);
      if (start >= 0) tile.heads[start] = ChunkHead::of(own, is_partial);
      if (stop >= tile.items) tile.heads[stop] = ChunkHead::past_the_last();
      // A share that would start inside this chunk starts after it.
      for (int group = start < 0 ? 0 : start / share + 1; group <= groups && min(group * share, tile.items) <= stop;)
        tile.shares[group++] = stop;
      if (lists && is_partial && start >= 0 && chunk % kFanIn == 0) {
        uint64_t task = atomicAdd(params.task_count, 1);
        if (task < params.tiling.batches * params.windows) params.tasks[task] = {tile.batch, segment, chunk};
      }
    }
  }
  if (shape.checks_offsets) assert_offsets(is_valid);
  return has_empty;
}

// Reduces the chunks in [from, to), for one vector of columns.
template <int kAtOnce, bool kIsAligned, class Params>
__device__ void reduce_share(const Params& params, const ChunkTile& tile, int from, int to, int64_t vector) {
  using Config = typename Params::Config;
  using VectorOperator = typename Config::VectorOperator;
  auto place = params.place_of(tile.batch, vector);
  auto column = params.source.column(params.shape, place, tile.first_position, tile.first_segment);
  int64_t first_result = params.result_at(place, tile.first_segment);

  auto state = VectorOperator::identity();
  ChunkHead head = tile.heads[from];
  int start = from;
#pragma unroll 1
  for (int first = from; first < to; first += kAtOnce) {
    // The last row is read again in place of those past it. Conditional loads would be issued one by one.
    typename decltype(column)::Loaded loaded[kAtOnce];
    ChunkHead own = head;
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      int at = min(first + i, to - 1);
      own = tile.heads[at] ? tile.heads[at] : own;
      loaded[i] = column.template load<kIsAligned>(tile.rows[at], at, max(own.segment(), 0));
    }

#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      int next = first + i + 1;
      if (next > to) break;
      state = VectorOperator::combine(state, column.lift(loaded[i], first + i));
      ChunkHead next_head = tile.heads[next];
      if (!next_head) continue;
      if (head.is_partial()) {
        store_vector(params.partial(tile.batch, tile.first_position + start, next - start < kChunkItems, vector)->items,
                     state);
      } else if (head) {  // only malformed offsets leave items without one
        params.finish(state, max(next - start, 1), first_result + head.segment() * params.shape.columns, place);
      }
      state = VectorOperator::identity(), head = next_head, start = next;
    }
  }
}

template <class Params, int kThreads, int kBlocksPerSm, int kAtOnce>
__global__ __launch_bounds__(kThreads, kBlocksPerSm) void reduce_chunks(const __grid_constant__ Params params) {
  using Config = typename Params::Config;
  extern __shared__ __align__(16) char memory[];
  __shared__ int shares[kThreads + 1];
  const ReduceShape& shape = params.shape;
  const ChunkTiling& tiling = params.tiling;
  unsigned strips = unsigned(params.strips), tiles = unsigned(params.tiles), all_tiles = gridDim.x / strips;
  unsigned strip = tiling.finishes_strips_in_turn ? blockIdx.x / all_tiles : blockIdx.x % strips;
  unsigned index = tiling.finishes_strips_in_turn ? blockIdx.x % all_tiles : blockIdx.x / strips;
  int lanes = int(tiling.lanes), groups = kThreads / lanes, group = threadIdx.x / unsigned(lanes);
  int capacity = ChunkTile::capacity(tiling.tile_steps);

  ChunkTile tile{index / tiles};
  tile.rows = reinterpret_cast<uint32_t*>(memory), tile.heads = reinterpret_cast<ChunkHead*>(tile.rows + capacity);
  tile.shares = shares;
  for (int at = threadIdx.x; at < capacity; at += kThreads) tile.heads[at] = {};
  for (int at = threadIdx.x; at <= groups; at += kThreads) shares[at] = 0;
  Offsets offsets = params.offsets_of(tile.batch);
  int64_t origin = offsets[0], last_position = offsets[shape.segments];
  wait_for_previous_kernel();
  let_next_kernel_start();

  // Find the tile. The clamps keep malformed offsets inside the data.
  const int64_t* edges = params.ends_before + index + tile.batch;
  int64_t claimed_ends = edges[1] - edges[0];
  tile.first_segment = edges[0];
  tile.ends = int(clamp(claimed_ends, 0, tiling.tile_steps));
  tile.first_position = clamp(origin + index % tiles * tiling.tile_steps - tile.first_segment, 0, shape.rows);
  tile.items = int(clamp(last_position - tile.first_position, 0, tiling.tile_steps - tile.ends));
  if (shape.checks_offsets) assert_offsets(tile.ends == claimed_ends);
  __syncthreads();
  stage_rows<kThreads>(params, tile);
  bool has_empty = __syncthreads_or(mark_chunks<kThreads>(params, tile, groups, strip == 0));

  int64_t vector = int64_t(strip) * lanes + (threadIdx.x - group * lanes);
  if (group >= groups || vector >= tiling.vectors) return;
  if (has_empty) {
    auto place = params.place_of(tile.batch, vector);
#pragma unroll 1
    for (int64_t segment = tile.first_segment + group; segment < tile.first_segment + tile.ends; segment += groups) {
      if (offsets[segment] < offsets[segment + 1]) continue;
      params.finish(Config::VectorOperator::identity(), 0, params.result_at(place, segment), place);
    }
  }
  if constexpr (Config::kIsRagged) {
    reduce_share<kAtOnce, false>(params, tile, shares[group], shares[group + 1], vector);
  } else if (params.source.has_aligned_vectors()) {
    reduce_share<kAtOnce, true>(params, tile, shares[group], shares[group + 1], vector);
  } else {  // each row is then several loads
    reduce_share<ceil_div(kAtOnce, Config::kWidth), false>(params, tile, shares[group], shares[group + 1], vector);
  }
}

// Reduces `count` partial results, which lie `pitch` apart but for the last, with kAtOnce loads in flight.
template <class Config, int kAtOnce>
__device__ auto join_partials(const typename Config::State* first, int64_t pitch, const typename Config::State* last,
                              int count) {
  using Wide = typename Config::WideVectorOperator;
  auto total = Wide::identity();
#pragma unroll 1
  for (; count > 0; count -= kAtOnce) {
    typename Config::State states[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; i++, first += pitch)
      states[i] = load_vector<Config::kWidth>((i < count - 1 ? first : last)->items);
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (i < count) total = Wide::combine(total, states[i]);  // after a break, the loads would be issued one by one
    }
  }
  return total;
}

// Climbs from one node of a segment's tree for as long as this thread is the last of its siblings to finish.
template <class Params>
__device__ void climb_tree(const Params& params, const JoinTask& task, int64_t vector) {
  using Config = typename Params::Config;
  // Most nodes have few children.
  constexpr int kFew = 4, kMany = clamp<int>(256 / sizeof(typename Config::State), kFew, 16);
  Offsets offsets = params.offsets_of(task.batch);
  int64_t begin = offsets[task.segment], length = offsets[task.segment + 1] - begin;
  int64_t chunks = ceil_div(length, kChunkItems), windows = params.tiling.batches * params.windows;
  auto partial = [&](int64_t chunk) {
    return params.partial(task.batch, begin + chunk * kChunkItems, (chunk + 1) * kChunkItems > length, vector);
  };

  // A node leaves its result in the place of its first chunk's. Each of its children spans 2^span_bits chunks.
  unsigned* counters = params.counters + vector;
  int64_t first = task.first_chunk;
  for (int span_bits = 0;;) {
    auto children_of_node = [&] { return int(min((chunks - first - 1 >> span_bits) + 1, int64_t(kFanIn))); };
    int children = children_of_node();
    auto *own = partial(first), *last = partial(first + (int64_t(children - 1) << span_bits));
    int64_t pitch = 2 * params.tiling.vectors << span_bits;
    auto total = narrowed<Config>(children <= kFew ? join_partials<Config, kFew>(own, pitch, last, children)
                                                   : join_partials<Config, kMany>(own, pitch, last, children));
    span_bits += kFanInBits;
    if (chunks - 1 >> span_bits == 0) {
      auto place = params.place_of(task.batch, vector);
      return params.finish(total, length, params.result_at(place, task.segment), place);
    }
    store_vector(own->items, total);

    // Parents of several children start at least a span of windows apart, so each has a counter of its own.
    first &= -(int64_t(kFanIn) << span_bits);
    if (int siblings = children_of_node(); siblings > 1) {
      int64_t node = task.batch * params.windows + begin / kChunkItems + first >> span_bits;
      __threadfence();
      if (atomicAdd(counters + node * params.tiling.vectors, 1) != siblings - 1) return;
      __threadfence();
    }
    counters += ((windows - 1 >> span_bits) + 1) * params.tiling.vectors;
  }
}

template <class Params>
__global__ __launch_bounds__(kJoinThreads, kJoinBlocksPerSm) void join_chunks(const __grid_constant__ Params params) {
  wait_for_previous_kernel();
  int64_t vectors = params.tiling.vectors;
  int64_t work = min(int64_t(*params.task_count), params.tiling.batches* params.windows) * vectors;
  for (int64_t at = int64_t(blockIdx.x) * kJoinThreads + threadIdx.x; at < work; at += gridDim.x * kJoinThreads) {
    int64_t task = params.tiling.by_vectors.divide(at);
    climb_tree(params, params.tasks[task], at - task * vectors);
  }
}

template <int kThreads, int kBlocksPerSm, int kAtOnce, class Params>
Status launch_chunks(cudaStream_t stream, Scratch scratch, Params params) {
  const ReduceShape& shape = params.shape;
  const ChunkTiling& tiling = params.tiling;
  params.tiles = ceil_div(shape.rows + shape.segments, tiling.tile_steps);
  params.windows = shape.rows / kChunkItems + 1;
  params.strips = ceil_div(tiling.vectors, tiling.lanes);
  int64_t windows = tiling.batches * params.windows, edges = tiling.batches * (params.tiles + 1);
  bool joins = shape.rows > kChunkItems;
  for (int64_t span = kFanIn; span < params.windows; span *= kFanIn)
    params.counter_count += ceil_div(windows, span) * tiling.vectors;
  params.ends_before = scratch.take<int64_t>(edges);
  params.task_count = scratch.take<unsigned long long>(1);
  params.tasks = scratch.take<JoinTask>(windows);
  params.counters = scratch.take<unsigned>(params.counter_count);
  params.partials = scratch.take<typename Params::State>(2 * windows * tiling.vectors);
  if (scratch.is_query) return scratch.size();

  int shared_bytes = ChunkTile::capacity(tiling.tile_steps) * int(sizeof(uint32_t) + sizeof(ChunkHead));
  Grid search_grid{ceil_div(edges * kSearchLanes, kSearchThreads), kSearchThreads};
  Grid reduce_grid{tiling.batches * params.tiles * params.strips, kThreads, shared_bytes, true};
  Grid join_grid{std::min(ceil_div(windows * tiling.vectors, kJoinThreads), tiling.join_blocks), kJoinThreads, 0, true};
  GPUPRIMS_TRY(launch<partition_chunks<Params>>(search_grid, stream, params));
  GPUPRIMS_TRY((launch<reduce_chunks<Params, kThreads, kBlocksPerSm, kAtOnce>>(reduce_grid, stream, params)));
  return joins ? launch<join_chunks<Params>>(join_grid, stream, params) : cudaSuccess;
}

}  // namespace gpuprims::segment_reduce
