// A segmented reduction in one launch, by the owner-computes rule: a block owns a range of segments in one strip of
// columns. It is for inputs so short that more launches would cost more than an uneven load does.
//
// 1. Given unsorted indices, the block reads them all, and lists its own items by a stable counting sort.
// 2. Each group of its threads reduces one chunk at a time, and the first group of a segment joins them.
//
// Each item is read once, and no block waits for another. The order of combination is that of chunking.cuh, so a sum
// has the same bits here as in a larger input.
#include <gpuprims/block/reduce.cuh>
#include <gpuprims/warp/search.cuh>

#include "chunking.cuh"
#include "members.cuh"
#include "operators.cuh"

using namespace gpuprims;
using namespace gpuprims::segment_reduce;
PARAMETERS

using Config = ReduceConfig<In, Out, Accumulator, Operator, WideOperator, kEpilogue, kWidth>;
using Source = Items<Config, kWeighting>;
using State = Config::State;
using Wide = Config::WideVectorOperator;

constexpr int kWarps = kThreads / kWarpSize, kIndicesAtOnce = 8, kRowsAtOnce = kWidth * sizeof(In) > 4 ? 8 : 16;
static_assert(kMaxOwned < kThreads);  // each has a thread, and so has their end
static_assert(kMaxLength <= UINT16_MAX && kMaxLength <= kChunkItems * kFanIn * kFanIn);

// Outer rows count as more columns.
struct Ownership {
  int64_t segments, lanes;  // of a block; each lane takes one vector of columns
  int64_t strips, vectors;
  int64_t reads_indices;  // in the place of offsets
  Divisor<uint64_t> by_row_vectors;
};

struct Params : ReduceParams<Config> {
  Source source;
  Ownership ownership;
};

// The two levels of a segment's tree, as far as its chunks have been joined.
struct Tree {
  Wide::State node, root;
};

struct Storage {
  int begins[kMaxOwned], ends[kMaxOwned], first_chunks[kMaxOwned + 1];
  int warp_totals[2][kWarps];
  union {
    int cursors[kWarps][kMaxOwned];  // into the list, for each warp's items of each segment
    State partials[kThreads];
  };
  Tree carried[2][kMaxLanes];  // from an even and an odd round to the next
};
static_assert(sizeof(Storage) + kMaxLength * sizeof(uint16_t) <= kSharedLimit);

// Each warp goes in order through its share of the indices. Its lanes call `visit(position, segment)` together, with
// the segment counted from `first`, or with -1 if the block does not own it.
template <class Visit>
__device__ void for_each_index(const Params& params, int64_t first, int owned, Visit visit) {
  int rows = int(params.shape.rows), share = ceil_div(rows, kThreads) * kWarpSize;
  int begin = warp_index() * share, end = min(begin + share, rows);
  bool are_in_range = true;
#pragma unroll 1
  for (int at = begin + lane_index(); at - lane_index() < end; at += kIndicesAtOnce * kWarpSize) {
    uint64_t indices[kIndicesAtOnce];
#pragma unroll
    for (int i = 0; i < kIndicesAtOnce; i++) indices[i] = params.offsets.raw(min(at + i * kWarpSize, end - 1));
#pragma unroll
    for (int i = 0; i < kIndicesAtOnce; i++) {
      int position = at + i * kWarpSize;
      are_in_range &= indices[i] < uint64_t(params.shape.segments);
      visit(position, position < end && indices[i] - first < uint64_t(owned) ? int(indices[i] - first) : -1);
    }
  }
  if (params.shape.checks_indices && blockIdx.x == 0) assert_indices(are_in_range);
}

// Gives each of the first `owned` threads its segment's part of the list. All threads must call it.
__device__ inline Members list_items(const Params& params, int64_t first, int owned, Storage& storage, uint16_t* list) {
  int* cursors = storage.cursors[warp_index()];
  for (int segment = lane_index(); segment < owned; segment += kWarpSize) cursors[segment] = 0;
  __syncwarp();
  for_each_index(params, first, owned, [&](int, int segment) {
    if (segment >= 0) atomicAdd(cursors + segment, 1);
  });
  __syncthreads();

  int length = 0;
  if (threadIdx.x < owned) {
    for (int warp = 0; warp < kWarps; warp++) length += storage.cursors[warp][threadIdx.x];
  }
  int begin = exclusive_sum_in_block(length, storage.warp_totals[0]);
  if (threadIdx.x < owned) {
    for (int warp = 0, next = begin; warp < kWarps; warp++) {
      int count = storage.cursors[warp][threadIdx.x];
      storage.cursors[warp][threadIdx.x] = next, next += count;
    }
  }
  __syncthreads();

  for_each_index(params, first, owned, [&](int position, int segment) {
    unsigned owners = __ballot_sync(kAllLanes, segment >= 0);
    if (segment >= 0) {
      unsigned peers = __match_any_sync(owners, segment), earlier = peers & ((1u << lane_index()) - 1);
      int slot = cursors[segment] + __popc(earlier);
      list[slot] = uint16_t(position);
      __syncwarp(owners);
      if (!earlier) cursors[segment] = slot + __popc(peers);
    }
    __syncwarp();
  });
  return {begin, begin + length};
}

// Adds `count` partial results, which lie `pitch` apart, the first of them being the segment's `chunk`th.
__device__ inline void join(Tree& tree, const State* partials, int pitch, int chunk, int count) {
#pragma unroll 1
  for (int end = chunk + count; chunk < end; chunk++, partials += pitch) {
    if (chunk > 0 && chunk % kFanIn == 0)
      tree = {Wide::identity(), Wide::combine(tree.root, narrowed<Config>(tree.node))};
    tree.node = Wide::combine(tree.node, *partials);
  }
}

__device__ inline State result_of(const Tree& tree, int chunks) {
  State last_node = narrowed<Config>(tree.node);
  return chunks <= kFanIn ? last_node : narrowed<Config>(Wide::combine(tree.root, last_node));
}

__global__ __launch_bounds__(kThreads, kBlocksPerSm) void reduce_owned(const __grid_constant__ Params params) {
  extern __shared__ uint4 shared[];
  Storage& storage = *reinterpret_cast<Storage*>(shared);
  const ReduceShape& shape = params.shape;
  const Ownership& ownership = params.ownership;
  const Source& source = params.source;
  uint16_t* list = ownership.reads_indices ? reinterpret_cast<uint16_t*>(&storage + 1) : nullptr;
  unsigned strips = unsigned(ownership.strips), lanes = unsigned(ownership.lanes);
  int64_t first = blockIdx.x / strips * ownership.segments;
  int owned = int(min(ownership.segments, shape.segments - first));
  source.check(int64_t(blockIdx.x) * kThreads + threadIdx.x, shape.rows, int64_t(gridDim.x) * kThreads);

  // An empty segment has one chunk, which writes its result.
  Members own{};
  if (list) {
    own = list_items(params, first, owned, storage, list);
  } else if (threadIdx.x < owned) {
    params.check_indices();
    own = between_offsets(params.offsets, first + threadIdx.x, shape.checks_offsets);
  }
  int chunks_before =
      exclusive_sum_in_block(max(ceil_div(own.end - own.begin, kChunkItems), 1), storage.warp_totals[1]);
  if (threadIdx.x < owned) storage.begins[threadIdx.x] = own.begin, storage.ends[threadIdx.x] = own.end;
  if (threadIdx.x <= owned) storage.first_chunks[threadIdx.x] = chunks_before;
  __syncthreads();

  int groups = kThreads / lanes, group = threadIdx.x / lanes, lane = threadIdx.x - group * lanes;
  int64_t vector = int64_t(blockIdx.x % strips) * lanes + lane, outer = ownership.by_row_vectors.divide(vector);
  int64_t first_column = vector * kWidth - outer * shape.columns;
  auto column = source.column(shape, {outer, first_column}, 0, 0);
  int all_chunks = storage.first_chunks[owned];
#pragma unroll 1
  for (int round = 0; round * groups < all_chunks; round++) {
    int task = round * groups + group;
    bool has_task = group < groups && task < all_chunks && vector < ownership.vectors;
    int segment = partition_point(0, owned - 1, [&](int each) { return storage.first_chunks[each + 1] <= task; });
    int chunk = task - storage.first_chunks[segment];
    int chunks = storage.first_chunks[segment + 1] - storage.first_chunks[segment];
    int begin = storage.begins[segment], end = storage.ends[segment], start = begin + chunk * kChunkItems;
    State state;
    if (has_task) {
      state = reduce_members<Config, kRowsAtOnce>(source, column, {start, min(start + kChunkItems, end), list});
      if (chunks > 1) storage.partials[threadIdx.x] = state;
    }

    bool is_finished = has_task && chunks == 1;
    if (__syncthreads_or(has_task && chunks > 1)) {
      if (has_task && chunks > 1 && (chunk == 0 || group == 0)) {
        int count = min(chunks - chunk, groups - group);
        Tree tree = chunk == 0 ? Tree{Wide::identity(), Wide::identity()} : storage.carried[(round + 1) % 2][lane];
        join(tree, storage.partials + threadIdx.x, lanes, chunk, count);
        is_finished = chunk + count == chunks;
        if (is_finished) {
          state = result_of(tree, chunks);
        } else {
          storage.carried[round % 2][lane] = tree;
        }
      }
      __syncthreads();
    }
    if (is_finished)
      params.write<Operator>(state, end - begin,
                             (outer * shape.segments + first + segment) * shape.columns + first_column);
  }
}

Status run(cudaStream_t stream, const ReduceShape& shape, const ItemShape& item_shape, const Ownership& ownership,
           const In* data, const void* offsets, const void* order, const void* gather, const Accumulator* weights,
           TensorOrScalar initial, TensorOrScalar empty, VarArgs<2> outputs) {
  Params params{{shape, offsets, order, initial, empty, outputs}, {{item_shape, gather, weights}, data}, ownership};
  int list_bytes = ownership.reads_indices ? int(shape.rows * sizeof(uint16_t)) : 0;
  Grid grid{ceil_div(shape.segments, ownership.segments) * ownership.strips, kThreads,
            int(sizeof(Storage)) + list_bytes};
  return launch<reduce_owned>(grid, stream, params);
}
