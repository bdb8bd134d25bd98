// Sorts one flat array of 8- or 16-bit keys without cargo: counts each value, and writes it that often. Each key is
// read once from memory and written once, in three phases of one kernel: count, list the runs, and fill.
//
// A counter for every 16-bit value does not fit in shared memory, so kShares neighbouring tasks read the same keys,
// from the L2 cache, and each counts those with its own low bits.
#include <gpuprims/clear.cuh>
#include <gpuprims/offsets.cuh>
#include <gpuprims/phases.cuh>

using namespace gpuprims;
PARAMETERS

#include "items.cuh"

constexpr int kThreads = 1024, kValues = kLargestKey + 1, kOwnValues = kValues / kShares;
constexpr int kVectorKeys = kVectorBytes / sizeof(Bits), kVectorsInFlight = 4;
constexpr int kFilledEach = 8;  // vectors that a thread writes for one search
using Count = unsigned long long;

// The keys before the first aligned vector.
__device__ inline int64_t head_of(const Bits* keys, int64_t count) {
  return min(count, int64_t(-reinterpret_cast<uintptr_t>(keys) % kVectorBytes / sizeof(Bits)));
}

// Counts raw bits; the order is applied to the totals.
__device__ inline void count_keys(uint32_t task, const Order& order, const Bits* keys, int64_t count, Count* totals) {
  extern __shared__ uint32_t counters[];
  int teams = gridDim.x / kShares, team = task / kShares, share = task % kShares;
  if (team >= teams) return;
  for (int i = threadIdx.x; i < kOwnValues; i += kThreads) counters[i] = 0;
  __syncthreads();
  auto add = [&](uint32_t bits) {
    // Others' keys go to a spare counter: lanes that hit one word merge, and a branch would cost more.
    atomicAdd(counters + (bits % kShares == share ? bits / kShares : kOwnValues), 1);
  };
  int64_t head = head_of(keys, count), vectors = (count - head) / kVectorKeys, tail = head + vectors * kVectorKeys;
  if (team == 0 && threadIdx.x < head) add(keys[threadIdx.x]);
  if (team == 0 && tail + threadIdx.x < count) add(keys[tail + threadIdx.x]);
  constexpr int kStep = kThreads * kVectorsInFlight;
  for (int64_t first = int64_t(team) * kStep + threadIdx.x; first < vectors; first += int64_t(teams) * kStep) {
    Vector<Bits, kVectorKeys> loaded[kVectorsInFlight];
#pragma unroll
    for (int i = 0; i < kVectorsInFlight; i++) {
      loaded[i] = load_vector<kVectorKeys>(keys + head + min(first + i * kThreads, vectors - 1) * kVectorKeys);
    }
    int64_t next = first + int64_t(teams) * kStep;
    if (threadIdx.x == 0 && share == 0 && next + kStep <= vectors)
      prefetch(keys + head + next * kVectorKeys, kStep * kVectorBytes);
#pragma unroll
    for (int i = 0; i < kVectorsInFlight; i++) {
      if (first + i * kThreads >= vectors) break;
#pragma unroll
      for (Bits bits : loaded[i].items) add(bits);
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kOwnValues; i += kThreads) {
    if (counters[i]) atomicAdd(totals + order.encode(i * kShares + share), counters[i]);
  }
}

// Lists the keys that occur, as | end of its items : 48 | key : 16 |, and after all possible ones, their number.
__device__ inline void list_runs(uint32_t task, const Count* totals, Count* runs) {
  constexpr int kItemBits = 46;  // one scan sums the items, and above them the keys
  __shared__ Count of_warps[2][kWarpSize], carried;
  auto tally = [&](int key) { return key < kValues && totals[key] ? Count(1) << kItemBits | totals[key] : 0; };
  for (int first = task * kThreads; first < kValues; first += gridDim.x * kThreads) {
    int key = first + threadIdx.x;
    Count earlier = 0, own = tally(key);
#pragma unroll 16
    for (int other = threadIdx.x; other < first; other += kThreads) earlier += tally(other);
    earlier += exclusive_sum_in_block(earlier, of_warps[0]);
    if (threadIdx.x == kThreads - 1) carried = earlier;
    Count sum = own + exclusive_sum_in_block(own, of_warps[1]);
    sum += carried;
    if (own) runs[(sum >> kItemBits) - 1] = sum % (Count(1) << kItemBits) << 16 | key;
    if (key == kValues - 1) runs[kValues] = sum >> kItemBits;
    __syncthreads();
  }
}

// Finds the keys of ascending positions.
struct Cursor {
  const Count* runs;
  int run_count, passed = 0;
  Count run = 0;

  __device__ Count end() const { return run >> 16; }

  __device__ Key key_at(Count position) {
    if (position >= end()) {
      int last = int(min(passed + position - end(), Count(run_count - 1)));  // no run is empty
      passed = partition_point(passed, last, [&](int i) { return runs[i] >> 16 <= position; });
      run = runs[passed++];
    }
    return run & 0xffff;
  }
};

// Warps take turns, so that they share the stretches of rare keys, where each needs a search.
__device__ inline void fill(uint32_t task, const Order& order, const Count* runs, Bits* sorted, int64_t count) {
  const Cursor start{runs, int(runs[kValues])};
  int64_t head = head_of(sorted, count), vectors = (count - head) / kVectorKeys, tail = head + vectors * kVectorKeys;
  auto fill_one = [&](int64_t at) { sorted[at] = order.decode(Cursor(start).key_at(at)); };
  if (task == 0 && threadIdx.x < head) fill_one(threadIdx.x);
  if (task == 0 && tail + threadIdx.x < count) fill_one(tail + threadIdx.x);
  constexpr int kTurn = kFilledEach * kWarpSize;
  for (int64_t first = (warp_index() * gridDim.x + task) * kTurn + lane_index(); first < vectors;
       first += gridDim.x * kThreads * kFilledEach) {
    Cursor cursor = start;
#pragma unroll 1
    for (int64_t i = first; i < min(first + kTurn, vectors); i += kWarpSize) {
      int64_t at = head + i * kVectorKeys;
      Vector<Bits, kVectorKeys> vector;
      Bits bits = order.decode(cursor.key_at(at));
#pragma unroll
      for (Bits& item : vector.items) item = bits;
      if (at + kVectorKeys > cursor.end()) {
#pragma unroll
        for (int j = 1; j < kVectorKeys; j++) vector[j] = order.decode(cursor.key_at(at + j));
      }
      store_vector(sorted + at, vector);
    }
  }
}

// Starts as zeros.
struct Counters {
  Count totals[kValues];
  TaskCounter tasks;
};

enum Phase { kCount, kListRuns, kFill };

__global__ __launch_bounds__(kThreads, 1) void count_and_fill(Order order, int64_t count, const Bits* keys,
                                                              Bits* sorted, Counters* counters, Count* runs) {
  counters->tasks.run_phases([&](Task task) {
    if (task.phase == kCount) count_keys(task.index, order, keys, count, counters->totals);
    if (task.phase == kListRuns) list_runs(task.index, counters->totals, runs);
    if (task.phase == kFill) fill(task.index, order, runs, sorted, count);
    return task.phase != kFill;
  });
}

Answer run(cudaStream_t stream, const Order& order, int64_t count, int64_t blocks, Scratch scratch, const Bits* keys,
           const void* /*payload*/, const void* /*offsets*/, Bits* sorted, void* /*sorted_cargo*/) {
  Counters* counters = scratch.take<Counters>(1);
  Count* runs = scratch.take<Count>(kValues + 1);
  if (scratch.is_query) return scratch.size();
  GPUPRIMS_TRY(clear(stream, counters, sizeof(Counters) / 8));
  return launch<count_and_fill>({blocks, kThreads, (kOwnValues + 1) * 4, true}, stream, order, count, keys, sorted,
                                counters, runs);
}

GPUPRIMS_EXPORT(run)
