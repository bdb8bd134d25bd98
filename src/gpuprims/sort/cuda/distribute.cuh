// Sorts stretches of any length, most significant part first, in one launch.
//
// Each round takes a batch of the stretches that are too long for a block, and splits them all:
//
//   sample | count digits | move items to the other copy | finish the pieces that now fit a block
//
// A bar is a barrier across the grid, which is launched so that all its blocks are resident. Two rounds serve 3e8 keys
// of a smooth distribution, whatever their width; clusters and heavy values cost more rounds for their own items only.
// A stretch with a digit for every key goes straight to the result. With cargo the split is stable, and without it
// equal keys are equal bits, so every run gives the same result.
#pragma once

#include <cooperative_groups.h>

#include <gpuprims/offsets.cuh>
#include <gpuprims/partition.cuh>

#include "backlog.cuh"
#include "splitter.cuh"

constexpr int kDigits = kDigitLimit, kLeastDigits = 4;
using Split = Partition<kThreads, kDigits, kCarries, Index>;

struct Sizes {
  int64_t rows, length;
  int64_t blocks, batch;  // the most of each
  int64_t leaf_items;     // that a split aims for; fewer than kLeafItems, as a sample is not exact
  int64_t eager_items;    // fewer still, where that is needed to give every block a leaf
  int64_t least_grains;   // of a block's piece
  int64_t has_wide_positions;
};

struct Job {
  Order order;
  Sizes sizes;
  Arrays buffers[3], result;
  Backlog backlog;
  SplitterTable* tables;  // for each stretch of a batch
  uint32_t* counts;       // a row for each piece
  bool queues_rows;       // or else an earlier kernel has filled the backlog
#ifdef PHASES
  long long* stamps;
#endif
};

struct SplitMemory {
  SplitterTable table;
  Split split;
  Bits keys[Split::kSlots];
  Cargo cargo[kCarries ? Split::kSlots : 1];
};

constexpr int kSharedBytes =
    std::max<int>({sizeof(SplitMemory), sizeof(SampleMemory<kThreads>), BlockSortMemory::bytes(kThreads)});
static_assert(kSharedBytes <= kSharedLimit);

// A block's share of one stretch.
struct Piece {
  Part part;
  int number;  // of the part in its batch
  int first_block, blocks;
  Index begin, end;

  __device__ uint32_t* counts(const Job& job) const { return job.counts + (first_block + number) * kDigits; }
  __device__ int row() const { return blockIdx.x - first_block; }
  __device__ int items_from(Index at) const { return at < end ? int(min(end - at, Index(Split::kTile))) : 0; }
};

// Lays the batch's parts end to end, and gives each block an equal range of them.
template <class Use>
__device__ void for_each_piece(const Job& job, uint32_t first, int batch, Use use) {
  auto part_at = [&](int number) -> const Part& { return job.backlog.queued(first + number); };
  uint32_t origin = part_at(0).first_grain,
           grains = part_at(batch - 1).first_grain + part_at(batch - 1).grains() - origin;
  uint32_t share = max(ceil_div(grains, gridDim.x), uint32_t(job.sizes.least_grains));
  uint32_t from = blockIdx.x * share, to = min(from + share, grains);
  int number = cooperative_partition_point<kWarpSize>(
      1, batch, [&](int64_t i) { return part_at(i).first_grain - origin <= from; });
  for (number--; from < to; number++) {
    Part part = part_at(number);
    uint32_t start = part.first_grain - origin, end = start + part.grains();
    int first_block = start / share;
    use(Piece{part, number, first_block, int((end - 1) / share) - first_block + 1,
              part.begin + Index(from - start) * kGrain, part.begin + min(Index(to - start) * kGrain, part.count)});
    from = end;
  }
}

__device__ inline void prefetch_items(const Arrays& from, Index begin, int count, bool with_cargo) {
  if (threadIdx.x != 0) return;
  prefetch(from.keys + begin, count * sizeof(Bits));
  if (kCarries && with_cargo && from.cargo) prefetch(from.narrow_cargo() + begin, count * sizeof(Cargo));
}

// Starts with a barrier; another must follow.
__device__ inline void load_splitter(const SplitterTable& table, SplitMemory& memory) {
  __syncthreads();
  for (int i = threadIdx.x; i < sizeof(table) / kVectorBytes; i += kThreads) {
    reinterpret_cast<uint4*>(&memory.table)[i] = reinterpret_cast<const uint4*>(&table)[i];
  }
}

// As many as give leaves at once. Otherwise about the square root of that, since fewer digits make longer runs.
__device__ inline uint32_t digits_for(Index count, const Sizes& sizes) {
  float leaves = float(count) / sizes.leaf_items;
  float digits = leaves <= Split::kUsableDigits ? float(count) / sizes.eager_items : 1.25f * sqrtf(leaves);
  return uint32_t(clamp(ceilf(digits), kLeastDigits, Split::kUsableDigits));
}

__device__ inline void count_piece(const Job& job, const Piece& piece, SplitMemory& memory) {
  const Arrays& from = job.buffers[piece.part.buffer];
  prefetch_items(from, piece.begin, piece.items_from(piece.begin), false);
  load_splitter(job.tables[piece.number], memory);
  memory.split.start_count();
  Splitter splitter = memory.table.splitter;
  for (Index at = piece.begin; at < piece.end; at += Split::kTile) {
    Hand hand(piece.items_from(at));
    Key bits[kThreadItems] = {};
    hand.load(from.keys + at, bits);
    if (kCountPrefetch) prefetch_items(from, at + Split::kTile, piece.items_from(at + Split::kTile), false);
    memory.split.count(hand, [&](int i) { return splitter.digit(job.order.encode(bits[i]), memory.table.cells); });
  }
  memory.split.finish_count(piece.counts(job) + piece.row() * kDigits);
}

// Whether the split leaves a part in order, and can write the result without overwriting items yet to be read.
__device__ inline bool is_last_split(const Part& part, const SplitMemory& memory) {
  const Splitter& splitter = memory.table.splitter;
  if (!splitter.is_exact) return false;
  const Index* starts = memory.split.starts;
  bool has_lower = splitter.low > 0 && starts[1] > starts[0];
  bool has_higher = splitter.high < kLargestKey && starts[splitter.digits] > starts[splitter.digits - 1];
  if (has_lower || has_higher) return false;
  if (part.buffer != kSecondCopy) return true;
  int digit = partition_point(0, kDigits, [&](int i) { return starts[i + 1] == part.begin; });
  return starts[digit + 1] - part.begin == part.count;  // all are equal, so each tile stays where it is
}

__device__ inline void move_piece(const Job& job, const Piece& piece, SplitMemory& memory) {
  const Arrays& from = job.buffers[piece.part.buffer];
  Split& split = memory.split;
  prefetch_items(from, piece.begin, piece.items_from(piece.begin), true);
  load_splitter(job.tables[piece.number], memory);
  split.place(piece.counts(job), piece.blocks, piece.row(), job.tables[piece.number].splitter.digits, piece.part.begin);

  bool is_last = is_last_split(piece.part, memory);
  Buffer next = piece.part.buffer == kFirstCopy ? kSecondCopy : kFirstCopy;
  const Arrays& to = is_last ? job.result : job.buffers[next];
  if (!is_last && piece.row() == 0) {
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) {
      job.backlog.add(split.starts[digit], split.starts[digit + 1] - split.starts[digit], next);
    }
  }

  Index row_begin = piece.begin - piece.begin % Index(job.sizes.length);
  Key bits[kThreadItems] = {};
  Hand(piece.items_from(piece.begin)).load(from.keys + piece.begin, bits);
  for (Index at = piece.begin; at < piece.end; at += Split::kTile) {
    Hand hand(piece.items_from(at)), next_hand(piece.items_from(at + Split::kTile));
    if (kMovePrefetch) prefetch_items(from, at + Split::kTile, next_hand.count, true);
    Splitter splitter = memory.table.splitter;
    uint32_t slots[kThreadItems] = {};
    split.rank(hand, [&](int i) { return splitter.digit(job.order.encode(bits[i]), memory.table.cells); }, slots);
    hand.for_all([&](int i) { memory.keys[slots[i]] = Bits(bits[i]); });
    if (kCarriesPayload || (kCarriesPositions && from.cargo)) {
      Cargo cargo[kThreadItems] = {};
      hand.load(from.narrow_cargo() + at, cargo);
      hand.for_all([&](int i) { memory.cargo[slots[i]] = cargo[i]; });
    } else if (kCarriesPositions) {
      hand.for_all([&](int i) { memory.cargo[slots[i]] = Cargo(at - row_begin + hand.place(i)); });
    }
    next_hand.load(from.keys + at + Split::kTile, bits);  // in flight while this tile is written
    Bits* keys = to.keys;
    to.with_cargo([&](auto* cargo) {
      split.emit(hand.count, [&](uint32_t slot, Index destination) {
        if (!kCarriesPositions || keys) keys[destination] = memory.keys[slot];
        if (kCarries) cargo[destination] = memory.cargo[slot];
      });
    });
  }
}

// The highest blocks start, because the lowest have just drawn samples.
__device__ inline void finish_leaves(const Job& job, uint32_t first, uint32_t end, void* shared) {
  for (uint32_t number = first + gridDim.x - 1 - blockIdx.x; number < end; number += gridDim.x) {
    Part leaf = job.backlog.leaf(number);
    if (threadIdx.x == kThreads - 1 && number + gridDim.x < end) {
      Part next = job.backlog.leaf(number + gridDim.x);
      const Arrays& from = job.buffers[next.buffer];
      prefetch(from.keys + next.begin, next.count * sizeof(Bits));
      if (kCarries && from.cargo) prefetch(from.narrow_cargo() + next.begin, next.count * sizeof(Cargo));
    }
    Cargo position = kCarriesPositions && leaf.buffer == kInput ? Cargo(leaf.begin % Index(job.sizes.length)) : 0;
    Stretch<Adjacent> stretch{int64_t(leaf.begin), int64_t(leaf.begin), {}, {}, int(leaf.count), position};
    sort_in_block(job.order, job.buffers[leaf.buffer], job.result, stretch, shared);
  }
}

// Each block writes the parts that it is about to sample, so no barrier across the grid is needed.
__device__ inline Backlog::Totals queue_rows(const Job& job) {
  uint32_t rows = uint32_t(job.sizes.rows);
  Part part{0, Index(job.sizes.length), kInput, 0};
  for (uint32_t row = blockIdx.x + threadIdx.x * gridDim.x; row < rows; row += kThreads * gridDim.x) {
    job.backlog.queued(row) = {row * part.count, part.count, kInput, row * part.grains()};
  }
  Backlog::Totals totals{uint64_t(rows * part.grains()) << 32 | rows, 0};
  if (blockIdx.x == 0 && threadIdx.x == 0) *job.backlog.totals = totals;
  __syncthreads();
  return totals;
}

#ifdef PHASES
#define STAMP                                              \
  if (blockIdx.x == 0 && threadIdx.x == 0 && stamp < 60) { \
    long long t;                                           \
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(t));   \
    job.stamps[++stamp] = t;                               \
    job.stamps[0] = stamp;                                 \
  }
#else
#define STAMP
#endif

__global__ __launch_bounds__(kThreads, kBlocks) void distribute(const __grid_constant__ Job job) {
  extern __shared__ uint4 shared[];
  auto& memory = *reinterpret_cast<SplitMemory*>(shared);
  auto grid = cooperative_groups::this_grid();
  int stamp = 0;
  STAMP
  Backlog::Totals totals = job.queues_rows ? queue_rows(job) : *job.backlog.totals;
  for (uint32_t split = 0, finished = 0;;) {
    int batch = min(uint32_t(totals.queued) - split, uint32_t(job.sizes.batch));
    for (int number = blockIdx.x; number < batch; number += gridDim.x) {
      Part part = job.backlog.queued(split + number);
      fit_splitter<kThreads, Split::kUsableDigits, kMostSamples>(
          job.order, job.buffers[part.buffer].keys + part.begin, part.count, digits_for(part.count, job.sizes),
          *reinterpret_cast<SampleMemory<kThreads>*>(shared), job.tables[number]);
    }
    finish_leaves(job, finished, totals.leaves, shared);
    finished = totals.leaves;
    if (batch == 0) {
      STAMP return;
    }
    grid.sync();
    STAMP
    for_each_piece(job, split, batch, [&](const Piece& piece) { count_piece(job, piece, memory); });
    grid.sync();
    STAMP
    for_each_piece(job, split, batch, [&](const Piece& piece) { move_piece(job, piece, memory); });
    grid.sync();
    STAMP
    split += batch;
    totals = *job.backlog.totals;
  }
}

// `early_leaves` bounds those that another kernel adds.
inline Job lay_out(const Order& order, const Sizes& sizes, int64_t early_leaves, Scratch& scratch, Bits* keys,
                   void* payload, Bits* sorted_keys, void* sorted_cargo) {
  int64_t items = sizes.rows * sizes.length;
  Job job{order, sizes};
#ifdef PHASES
  job.stamps = scratch.take<long long>(64);
#endif
  job.result = {sorted_keys, sorted_cargo, sizes.has_wide_positions != 0};
  job.buffers[kInput] = {keys, payload};
  job.buffers[kFirstCopy] = {scratch.take<Bits>(items), scratch.take<Cargo>(kCarries * items)};
  // The result doubles as the second copy, as far as it has the same types.
  job.buffers[kSecondCopy] = {sorted_keys ? sorted_keys : scratch.take<Bits>(items),
                              sizes.has_wide_positions ? scratch.take<Cargo>(items) : sorted_cargo};
  // Parts in the queue are disjoint, and so are those of the batch that they are split from.
  uint32_t queue_size = uint32_t(items / kLeafItems + sizes.batch + 1);
  uint32_t leaves_size = uint32_t(std::max(early_leaves, sizes.batch * kDigits));
  job.backlog = {scratch.take<Backlog::Totals>(1), scratch.take<Part>(queue_size), scratch.take<Part>(leaves_size),
                 queue_size, leaves_size};
  job.tables = scratch.take<SplitterTable>(sizes.batch);
  job.counts = scratch.take<uint32_t>((sizes.blocks + sizes.batch) * kDigits);
  return job;
}

inline cudaError_t launch_distribute(const Job& job, cudaStream_t stream) {
  return launch_together<distribute>({job.sizes.blocks, kThreads, kSharedBytes}, stream, job);
}
