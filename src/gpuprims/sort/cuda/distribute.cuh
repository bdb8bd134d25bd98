// Sorts stretches of any length, most significant part first, in one kernel.
//
// Each round takes a batch of the stretches that are too long for a block, and splits them all:
//
//   sample | count digits | move items to the other copy | finish the pieces that now fit a block
//
// A bar ends a phase of phases.cuh, and the pieces are finished beside the next round's sampling. Two rounds serve 3e8
// keys of a smooth distribution, whatever their width; clusters and heavy values cost more rounds for their own items
// only. A stretch with a digit for every key goes straight to the result. With cargo the split is stable, and without
// it equal keys are equal bits, so every run gives the same result.
#pragma once

#include <gpuprims/clear.cuh>
#include <gpuprims/offsets.cuh>
#include <gpuprims/partition.cuh>
#include <gpuprims/phases.cuh>

#include "backlog.cuh"
#include "splitter.cuh"

constexpr int kDigits = kDigitLimit, kLeastDigits = 4;
constexpr uint32_t kLeastGrains = 4;  // of a block, since each reads the counts of all that share its part
constexpr int kLeavesAhead = 96;      // of small ones, that are prefetched; measured on an H100
using Split = Partition<kThreads, kSplitItems, kDigits, kSector, kCarries, Index>;

struct Sizes {
  int64_t rows, length;
  int64_t row_gap;  // from the end of one row of the input keys to the start of the next, in Bits; it may be negative
  int64_t blocks, batch;  // the most of each
  int64_t leaf_items;     // that a split aims for
  struct {
    int64_t threads, blocks, most_leaves;  // all zero if nothing is deferred
  } deferred[kDeferredClasses];
  int64_t has_wide_positions;
};

// What a round takes from the backlog.
struct Round {
  uint32_t number, first_part, parts, first_leaf, end_leaf;
  bool splits_all;  // no other part was ever queued
};

// Starts as zeros.
struct Progress {
  Backlog::Totals totals;
  Round rounds[2];                 // the last two, for blocks that start late
  alignas(128) TaskCounter tasks;  // in a cache line of its own, since waiting blocks poll it
};

struct Job {
  Order order;
  Sizes sizes;
  Arrays buffers[3], result;
  Backlog backlog;
  Progress* progress;
  SplitterTable* tables;  // for each stretch of a batch
  uint32_t* counts;       // a row for each piece
  bool* is_left_undone;   // a sort that narrows sets it, and the wide one after it reads it
  bool queues_rows;       // or else an earlier kernel has filled the backlog

  __device__ Arrays source_of(const Part& part) const {
    Arrays source = buffers[part.buffer];
    if (part.buffer == kInput && sizes.row_gap) source.keys += part.begin / Index(sizes.length) * sizes.row_gap;
    return source;
  }
};

struct SplitMemory {
  SplitterTable table;
  Split split;
  Split::Waiting<Bits> waiting_keys;
  Split::Waiting<Cargo> waiting_cargo;
  union alignas(kVectorBytes) {
    Bits keys[Split::kSlots];
    Cargo cargo[Split::kSlots];
  } staged;
};

constexpr int kSharedBytes =
    std::max<int>({sizeof(SplitMemory), sizeof(SampleMemory<kThreads>), BlockSortMemory::bytes(kThreads)});
static_assert(kSharedBytes + sizeof(Round) + sizeof(Task) <= kSharedLimit &&
              BlockSortMemory::bytes(kMostLeafThreads) <= kSharedLimit);

// A task's share of one stretch.
struct Piece {
  Part part;
  int number;                  // of the part in its batch
  int first_task, tasks, row;  // that share the part, and this one among them
  Index begin, end;

  __device__ uint32_t* counts(const Job& job) const { return job.counts + (first_task + number) * kDigits; }
  __device__ int items_from(Index at) const { return at < end ? int(min(end - at, Index(Split::kTile))) : 0; }
};

// Lays the batch's parts end to end, and gives each task an equal range of them.
template <class Use>
__device__ void for_each_piece(const Job& job, const Round& round, uint32_t task, Use use) {
  int batch = round.parts;
  auto part_at = [&](int number) -> const Part& { return job.backlog.queued(round.first_part + number); };
  uint32_t origin = part_at(0).first_grain;
  uint32_t grains = part_at(batch - 1).first_grain + part_at(batch - 1).item_grains() - origin;
  uint32_t share = max(ceil_div(grains, gridDim.x), kLeastGrains);
  uint32_t from = task * share, to = min(from + share, grains);
  int number = cooperative_partition_point<kWarpSize>(
      1, batch, [&](int64_t i) { return part_at(i).first_grain - origin <= from; });
  for (number--; from < to; number++) {
    Part part = part_at(number);
    uint32_t start = part.first_grain - origin, end = start + part.item_grains();
    int first_task = start / share, tasks = (end - 1) / share - first_task + 1;
    if (from < end) {
      Index stop = to < end ? Index(to - start) * kGrain : part.count;
      use(Piece{part, number, first_task, tasks, int(task) - first_task, part.begin + Index(from - start) * kGrain,
                part.begin + stop});
    }
    from = start + part.grains();
  }
}

__device__ inline void prefetch_items(const Arrays& from, Index begin, int count) {
  from.with_keys([&](auto* keys) { prefetch(keys + begin, count * sizeof(*keys)); });
  if (kCarries && from.cargo) prefetch(from.narrow_cargo() + begin, count * sizeof(Cargo));
}

// Starts with a barrier; another must follow.
__device__ inline void load_splitter(const SplitterTable& table, SplitMemory& memory) {
  __syncthreads();
  for (int i = threadIdx.x; i < sizeof(table) / kVectorBytes; i += kThreads) {
    copy_async<kVectorBytes>(reinterpret_cast<uint4*>(&memory.table) + i, reinterpret_cast<const uint4*>(&table) + i);
  }
  wait_for_copies();
}

// Leaves room for the sample's noise.
__device__ inline bool needs_two_splits(Index count, const Sizes& sizes) {
  return count > 0.65f * Split::kUsableDigits * max(kBlockItems, int(sizes.deferred[1].threads) * kThreadItems);
}

// As many as give leaves at once. Otherwise about the square root of that, since fewer digits make longer runs.
__device__ inline uint32_t digits_for(Index count, const Sizes& sizes) {
  float leaves = float(count) / sizes.leaf_items,
        digits = needs_two_splits(count, sizes) ? 1.25f * sqrtf(leaves) : leaves;
  return uint32_t(clamp(ceilf(digits), kLeastDigits, Split::kUsableDigits));
}

__device__ inline void count_piece(const Job& job, const Piece& piece, SplitMemory& memory) {
  load_splitter(job.tables[piece.number], memory);
  memory.split.start_count();
  Splitter splitter = memory.table.splitter;
  Key strays = 0;
  job.source_of(piece.part).with_keys([&](auto* keys) {
    using Stored = std::remove_pointer_t<decltype(keys)>;
    // Backwards, so that the move starts with what the L2 cache still holds.
    for (int tile = int((piece.end - piece.begin - 1) / Split::kTile); tile >= 0; tile--) {
      Index at = piece.begin + Index(tile) * Split::kTile;
      Split::Hand hand(piece.items_from(at));
      std::common_type_t<Stored, Key> bits[kSplitItems] = {};
      hand.load(keys + at, bits);
      if constexpr (sizeof(Stored) > sizeof(Bits)) {
        bool fits = true;
        hand.for_all([&](int i) { fits &= bits[i] == widen<Stored>(Bits(bits[i])); });
        if (!__all_sync(kAllLanes, fits)) return void(job.backlog.totals->has_misfit = true);
      }
      memory.split.count(hand, [&](int i) {
        Key key = job.order.encode(Key(bits[i]));
        strays |= key ^ splitter.bounded(key);
        return splitter.digit(key, memory.table.cells);
      });
    }
  });
  if (splitter.is_exact && strays) job.tables[piece.number].splitter.has_stray = true;
  memory.split.finish_count(piece.counts(job) + piece.row * kDigits);
}

// Whether the split leaves a part in order, and can write the result without overwriting items yet to be read.
__device__ inline bool is_last_split(const Part& part, const SplitMemory& memory) {
  const Index* starts = memory.split.starts;
  if (!memory.table.splitter.is_final()) return false;
  if (part.buffer != kSecondCopy || !kCarries || sizeof(Bits) < 8) return true;
  int digit = partition_point(0, kDigits, [&](int i) { return starts[i + 1] == part.begin; });
  return starts[digit + 1] - part.begin == part.count;  // all are equal, so each tile stays where it is
}

// After an exact split, whether the counts alone tell the keys' bits. Holds one barrier.
__device__ inline bool are_keys_known(const Order& order, const SplitMemory& memory) {
  bool has_shared = false;
  for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) {
    has_shared |= order.is_shared(memory.table.splitter.low + digit) &&
                  memory.split.starts[digit + 1] > memory.split.starts[digit];
  }
  return !__syncthreads_or(has_shared);
}

// Writes this piece's range of the sorted keys from their counts.
__device__ inline void fill_keys(const Job& job, const Piece& piece, const SplitMemory& memory) {
  job.result.with_keys([&](auto* keys) {
    using Stored = std::remove_pointer_t<decltype(keys)>;
    constexpr int kEach = kVectorBytes / sizeof(Stored);
    const Index* starts = memory.split.starts;
    int digit = partition_point(0, kDigits, [&](int i) { return starts[i + 1] <= piece.begin; });
    auto key_at = [&](Index at) {
      while (starts[digit + 1] <= at) digit++;
      return widen<Stored>(job.order.decode(memory.table.splitter.low + digit));
    };
    for (Index at = piece.begin - piece.begin % kWarpSize + threadIdx.x * kEach; at < piece.end;
         at += kThreads * kEach) {
      Vector<Stored, kEach> same;
      Stored key = key_at(at);
      for (Stored& item : same.items) item = key;
      if (is_aligned(keys) && at >= piece.begin && at + kEach <= min(piece.end, starts[digit + 1])) {
        store_vector(keys + at, same);
      } else {
        for (Index i = max(at, piece.begin); i < min(at + kEach, piece.end); i++) keys[i] = key_at(i);
      }
    }
  });
}

__device__ inline void move_tiles(const Job& job, const Piece& piece, const Arrays& to, bool moves_keys,
                                  SplitMemory& memory) {
  Arrays from = job.source_of(piece.part);
  Split& split = memory.split;
  Index row_begin = kCarriesPositions ? piece.begin - piece.begin % Index(job.sizes.length) : 0;
  auto load_keys = [&](Index at, Key(&bits)[kSplitItems]) {
    for (Key& item : bits) item = 0;
    from.with_keys([&](auto* keys) { Split::Hand(piece.items_from(at)).load(keys + at, bits); });
  };
  Key bits[kSplitItems];
  load_keys(piece.begin, bits);
  for (Index at = piece.begin; at < piece.end; at += Split::kTile) {
    Split::Hand hand(piece.items_from(at));
    Index next = at + Split::kTile;
    bool is_last = next >= piece.end;
    Splitter splitter = memory.table.splitter;
    uint32_t slots[kSplitItems] = {};
    split.rank(
        hand, is_last, [&](int i) { return splitter.digit(job.order.encode(bits[i]), memory.table.cells); }, slots);

    // Each load is in flight while the array before it is written.
    auto emit_keys = [&](auto* keys) { split.emit(memory.staged.keys, memory.waiting_keys, keys, is_last, !kCarries); };
    if (moves_keys) split.stage(hand, slots, [&](int i) { return bits[i]; }, memory.waiting_keys, memory.staged.keys);
    if constexpr (kCarries) {
      std::common_type_t<Cargo, uint32_t> cargo[kSplitItems];
      for (int i = 0; i < kSplitItems; i++) cargo[i] = at - row_begin + hand.place(i);
      if (kCarriesPayload || from.cargo) hand.load(from.narrow_cargo() + at, cargo);
      if (moves_keys) to.with_keys(emit_keys);
      split.stage(hand, slots, [&](int i) { return cargo[i]; }, memory.waiting_cargo, memory.staged.cargo);
      load_keys(next, bits);
      to.with_cargo(
          [&](auto* target) { split.emit(memory.staged.cargo, memory.waiting_cargo, target, is_last, true); });
    } else {
      load_keys(next, bits);
      to.with_keys(emit_keys);
    }
  }
}

__device__ inline void move_piece(const Job& job, const Piece& piece, SplitMemory& memory) {
  Split& split = memory.split;
  if (threadIdx.x == 0) prefetch_items(job.source_of(piece.part), piece.begin, piece.items_from(piece.begin));
  int digits = job.tables[piece.number].splitter.digits;
  load_splitter(job.tables[piece.number], memory);
  split.place(piece.counts(job), piece.tasks, piece.row, digits, piece.part.begin);

  bool is_last = is_last_split(piece.part, memory);
  constexpr bool kFillPays = !kCarries || kMostLeafThreads > 0;  // in a small sort, fetching its code takes longer
  bool fills_keys = kFillPays && is_last && job.result.has_keys() && are_keys_known(job.order, memory);
  if (fills_keys) fill_keys(job, piece, memory);
  if (fills_keys && !kCarries) return;
  Buffer next = piece.part.buffer == kFirstCopy ? kSecondCopy : kFirstCopy;
  if (!is_last && piece.row == piece.tasks - 1) {
    for (int digit = kThreads - 1 - threadIdx.x; digit < kDigits; digit += kThreads) {
      job.backlog.add(split.starts[digit], split.starts[digit + 1] - split.starts[digit], next);
    }
  }
  const Arrays& to = is_last ? job.result : job.buffers[next];
  move_tiles(job, piece, to, !kCarries || (to.has_keys() && !fills_keys), memory);
}

__device__ inline void finish_leaf(const Job& job, const Part& leaf) {
  extern __shared__ uint4 shared[];
  Cargo position = kCarriesPositions && leaf.buffer == kInput ? Cargo(leaf.begin % Index(job.sizes.length)) : 0;
  Stretch<Adjacent> stretch{int64_t(leaf.begin), int64_t(leaf.begin), {}, {}, int(leaf.count), position};
  sort_in_block(job.order, job.source_of(leaf), job.result, stretch, shared);
}

// The highest tasks start, because the lowest have just drawn samples.
__device__ inline void finish_leaves(const Job& job, const Round& round, uint32_t task) {
  for (uint32_t number = round.first_leaf + gridDim.x - 1 - task; number < round.end_leaf; number += gridDim.x) {
    if (threadIdx.x == kThreads - 1 && number + gridDim.x < round.end_leaf) {
      Part next = job.backlog.leaf(number + gridDim.x);
      prefetch_items(job.source_of(next), next.begin, next.count);
    }
    finish_leaf(job, job.backlog.leaf(number));
  }
}

// A template, so that a unit that defers nothing does not compile it.
template <int kMost>
__global__ __launch_bounds__(kMost) void finish_deferred(const __grid_constant__ Job job, int kind) {
  wait_for_previous_kernel();
  const Part* leaves = job.backlog.deferred[kind].leaves;
  uint32_t count = min(job.backlog.totals->deferred[kind], job.backlog.deferred[kind].size),
           ahead = kind ? gridDim.x : kLeavesAhead;
  for (uint32_t number = blockIdx.x; number < count; number += gridDim.x) {
    Part leaf = leaves[number];
    if (threadIdx.x == blockDim.x - 1 && number + ahead < count) {
      Part next = leaves[number + ahead];
      prefetch_items(job.source_of(next), next.begin, next.count);
    }
    finish_leaf(job, leaf);
  }
}

__device__ inline Part whole_row(const Job& job, uint32_t row) {
  Part part{Index(row * job.sizes.length), Index(job.sizes.length), kInput, 0};
  part.first_grain = row * part.grains();
  return part;
}

// Each task writes the parts that it is about to sample, so this needs no phase of its own.
__device__ inline void queue_rows(const Job& job, uint32_t task) {
  uint32_t rows = uint32_t(job.sizes.rows);
  for (uint32_t row = task + threadIdx.x * gridDim.x; row < rows; row += kThreads * gridDim.x) {
    job.backlog.queued(row) = whole_row(job, row);
  }
  if (task == 0 && threadIdx.x == 0)
    job.backlog.totals->queued = uint64_t(whole_row(job, rows).first_grain) << 32 | rows;
  __syncthreads();
}

// During the sampling, in which the backlog does not grow.
__device__ inline Round begin_round(const Job& job, uint32_t number) {
  Round last = {};
  uint32_t queued = uint32_t(job.sizes.rows), leaves = 0;
  if (number > 0 || !job.queues_rows) {
    last = job.progress->rounds[(number + 1) % 2];
    queued = uint32_t(job.backlog.totals->queued), leaves = job.backlog.totals->leaves;
  }
  uint32_t first = last.first_part + last.parts;
  return {number, first, min(queued - first, uint32_t(job.sizes.batch)), last.end_leaf, leaves, queued == 1};
}

enum Step { kSample, kCount, kMove, kSteps };

// Returns whether another phase follows.
__device__ inline bool run_step(const Job& job, const Round& round, uint32_t step, uint32_t task) {
  extern __shared__ uint4 shared[];
  auto& memory = *reinterpret_cast<SplitMemory*>(shared);
  if (step == kSample) {
    if (task == 0 && threadIdx.x == 0) job.progress->rounds[round.number % 2] = round;
    if (round.number == 0 && job.queues_rows) queue_rows(job, task);
    for (int number = task; number < round.parts; number += gridDim.x) {
      Part part = job.backlog.queued(round.first_part + number);
      fit_splitter<kThreads, kSplitItems, Split::kUsableDigits, kMostSamples>(
          job.order, job.source_of(part), part.begin, part.count, digits_for(part.count, job.sizes),
          needs_two_splits(part.count, job.sizes), *reinterpret_cast<SampleMemory<kThreads>*>(shared),
          job.tables[number]);
    }
    finish_leaves(job, round, task);
    return round.parts > 0;
  }
  if (step == kCount) {
    for_each_piece(job, round, task, [&](const Piece& piece) { count_piece(job, piece, memory); });
    return true;
  }
  if (kNarrows && job.backlog.totals->has_misfit) return false;
  for_each_piece(job, round, task, [&](const Piece& piece) { move_piece(job, piece, memory); });
  // One exact split of the whole input needs no further phase to learn that nothing is left.
  return !(round.splits_all && job.tables->splitter.is_final());
}

__global__ __launch_bounds__(kThreads, kBlocks) void distribute(const __grid_constant__ Job job) {
  __shared__ Round round;  // in registers it would make the move spill
  if (!kNarrows && job.is_left_undone && !*job.is_left_undone) return wait_for_previous_kernel();
  if (threadIdx.x == 0) round.number = ~0u;
  job.progress->tasks.run_phases([&](const Task& task) {
    uint32_t number = task.phase / kSteps, step = task.phase % kSteps;
    if (threadIdx.x == 0 && round.number != number) {
      round = step == kSample ? begin_round(job, number) : job.progress->rounds[number % 2];
    }
    __syncthreads();
    return run_step(job, round, step, task.index);
  });
  if (kNarrows && threadIdx.x == 0) *job.is_left_undone = job.backlog.totals->has_misfit;
}

// `early_leaves` bounds those that another kernel adds.
inline Job lay_out(const Order& order, const Sizes& sizes, int64_t early_leaves, Scratch& scratch, Bits* keys,
                   void* payload, Bits* sorted_keys, void* sorted_cargo) {
  int64_t items = sizes.length > kWarpItems ? sizes.rows * sizes.length : 0;  // short segments need no copies
  Job job{order, sizes};
  job.result = {sorted_keys, sorted_cargo, sizes.has_wide_positions != 0, kNarrows};
  job.buffers[kInput] = {keys, payload, false, kNarrows};
  job.buffers[kFirstCopy] = {scratch.take<Bits>(items), scratch.take<Cargo>(kCarries * items)};
  // The result doubles as the second copy where memory is short: then a heavy value can cost one more round.
  bool shares_keys = sorted_keys && !kNarrows && (!kCarries || sizeof(Bits) == 8);
  bool shares_cargo = shares_keys && !sizes.has_wide_positions;
  job.buffers[kSecondCopy] = {shares_keys ? sorted_keys : scratch.take<Bits>(items),
                              shares_cargo ? sorted_cargo : scratch.take<Cargo>(kCarries * items)};
  // Parts in the queue are disjoint, and so are those of the batch that they are split from.
  uint32_t queue_size = uint32_t(items / kBlockItems + sizes.batch + 1);
  uint32_t leaves_size = uint32_t(std::max(early_leaves, sizes.batch * kDigits));
  job.progress = scratch.take<Progress>(1);
  job.backlog = {&job.progress->totals, scratch.take<Part>(queue_size), scratch.take<Part>(leaves_size), queue_size,
                 leaves_size};
  for (int kind = 0; kind < kDeferredClasses; kind++) {
    auto [threads, blocks, most_leaves] = sizes.deferred[kind];
    job.backlog.deferred[kind] = {scratch.take<Part>(most_leaves), uint32_t(most_leaves),
                                  uint32_t(threads * kThreadItems)};
  }
  job.tables = scratch.take<SplitterTable>(sizes.batch);
  job.counts = scratch.take<uint32_t>((sizes.blocks + sizes.batch) * kDigits);
  return job;
}

inline cudaError_t clear_progress(const Job& job, cudaStream_t stream) {
  return clear(stream, job.progress, sizeof(Progress) / 8);
}

// After clear_progress.
template <int kMost = kMostLeafThreads>
cudaError_t launch_distribute(const Job& job, cudaStream_t stream) {
  GPUPRIMS_TRY(launch<distribute>({job.sizes.blocks, kThreads, kSharedBytes, true}, stream, job));
  if constexpr (kMost > 0) {
    for (int kind = 0; kind < kDeferredClasses; kind++) {
      int threads = int(job.sizes.deferred[kind].threads);
      Grid grid{job.sizes.deferred[kind].blocks, threads, BlockSortMemory::bytes(threads), true};
      GPUPRIMS_TRY(launch<finish_deferred<kMost>>(grid, stream, job, kind));
    }
  }
  return cudaSuccess;
}
