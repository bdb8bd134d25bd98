// A counting sort of one flat array of 8- or 16-bit keys without values. Each key is read from memory once and written
// once, in three phases of one kernel: build a histogram, list its runs, and expand them by run-length decoding.
//
// A counter for every 16-bit key does not fit in shared memory. So a group of kResidues neighbouring tasks reads the
// same keys, from the L2 cache, and each counts those of its own residue modulo kResidues.
//
// Blocks wait only between phases, which cannot deadlock (see device/phases.cuh). Only integers are added atomically,
// so every run gives the same result.
#include <gpuprims/block/reduce.cuh>
#include <gpuprims/device/clear.cuh>
#include <gpuprims/device/phases.cuh>
#include <gpuprims/key_order.cuh>
#include <gpuprims/warp/search.cuh>

using namespace gpuprims;
PARAMETERS

using Order = KeyOrder<Bits, kIsFloat, false>;

constexpr int kThreads = 1024, kKeys = Order::kMaxKey + 1, kOwnKeys = kKeys / kResidues;
constexpr int kVectorKeys = kVectorBytes / sizeof(Bits), kVectorsInFlight = 4;
constexpr int kVectorsPerSearch = 8;  // that a thread writes after one search of all the runs
using Count = unsigned long long;

// How many keys lie before the first aligned vector.
__device__ inline int64_t head_of(const Bits* keys, int64_t count) {
  return min(count, int64_t(-reinterpret_cast<uintptr_t>(keys) % kVectorBytes / sizeof(Bits)));
}

// It counts raw bits, and encodes only the keys of the totals.
__device__ inline void count_keys(uint32_t task, const Order& order, const Bits* keys, int64_t count, Count* totals) {
  extern __shared__ uint32_t counters[];
  int groups = gridDim.x / kResidues, group = task / kResidues, residue = task % kResidues;
  if (group >= groups) return;
  for (int i = threadIdx.x; i < kOwnKeys; i += kThreads) counters[i] = 0;
  __syncthreads();
  auto add = [&](uint32_t bits) {
    // Keys of other residues go to a spare counter: atomics on one word are merged, and a branch would cost more.
    atomicAdd(counters + (bits % kResidues == residue ? bits / kResidues : kOwnKeys), 1);
  };
  int64_t head = head_of(keys, count), vectors = (count - head) / kVectorKeys, tail = head + vectors * kVectorKeys;
  if (group == 0 && threadIdx.x < head) add(keys[threadIdx.x]);
  if (group == 0 && tail + threadIdx.x < count) add(keys[tail + threadIdx.x]);
  constexpr int kStep = kThreads * kVectorsInFlight;
  for (int64_t first = int64_t(group) * kStep + threadIdx.x; first < vectors; first += int64_t(groups) * kStep) {
    Vector<Bits, kVectorKeys> loaded[kVectorsInFlight];
#pragma unroll
    for (int i = 0; i < kVectorsInFlight; i++) {
      loaded[i] = load_vector<kVectorKeys>(keys + head + min(first + i * kThreads, vectors - 1) * kVectorKeys);
    }
    int64_t next = first + int64_t(groups) * kStep;
    if (threadIdx.x == 0 && residue == 0 && next + kStep <= vectors)
      prefetch(keys + head + next * kVectorKeys, kStep * kVectorBytes);
#pragma unroll
    for (int i = 0; i < kVectorsInFlight; i++) {
      if (first + i * kThreads >= vectors) break;
#pragma unroll
      for (Bits bits : loaded[i].items) add(bits);
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kOwnKeys; i += kThreads) {
    if (counters[i]) atomicAdd(totals + order.encode(i * kResidues + residue), counters[i]);
  }
}

// Lists the keys that occur, as | end of its run : 48 | key : 16 |. runs[kKeys] gets the number of runs.
__device__ inline void list_runs(uint32_t task, const Count* totals, Count* runs) {
  constexpr int kItemBits = 46;  // one scan sums the items in these low bits, and the runs above them
  __shared__ Count warp_totals[2][kWarpSize], carried;
  auto weight_of = [&](int key) { return key < kKeys && totals[key] ? Count(1) << kItemBits | totals[key] : 0; };
  for (int first = task * kThreads; first < kKeys; first += gridDim.x * kThreads) {
    int key = first + threadIdx.x;
    Count earlier = 0, own = weight_of(key);
#pragma unroll 16
    for (int other = threadIdx.x; other < first; other += kThreads) earlier += weight_of(other);
    earlier += exclusive_sum_in_block(earlier, warp_totals[0]);
    if (threadIdx.x == kThreads - 1) carried = earlier;
    Count sum = own + exclusive_sum_in_block(own, warp_totals[1]);
    sum += carried;
    if (own) runs[(sum >> kItemBits) - 1] = sum % (Count(1) << kItemBits) << 16 | key;
    if (key == kKeys - 1) runs[kKeys] = sum >> kItemBits;
    __syncthreads();
  }
}

// Finds the keys at ascending positions of the result.
struct RunCursor {
  const Count* runs;
  int run_count, passed = 0;
  Count run = 0;

  __device__ Count end() const { return run >> 16; }

  __device__ Order::Key key_at(Count position) {
    if (position >= end()) {
      int last = int(min(passed + position - end(), Count(run_count - 1)));  // no run is empty
      passed = partition_point(passed, last, [&](int i) { return runs[i] >> 16 <= position; });
      run = runs[passed++];
    }
    return run & 0xffff;
  }
};

// Warps take ranges round-robin, which spreads out the regions of rare keys, where each item needs a search.
__device__ inline void fill(uint32_t task, const Order& order, const Count* runs, Bits* sorted, int64_t count) {
  const RunCursor start{runs, int(runs[kKeys])};
  int64_t head = head_of(sorted, count), vectors = (count - head) / kVectorKeys, tail = head + vectors * kVectorKeys;
  auto fill_one = [&](int64_t at) { sorted[at] = order.decode(RunCursor(start).key_at(at)); };
  if (task == 0 && threadIdx.x < head) fill_one(threadIdx.x);
  if (task == 0 && tail + threadIdx.x < count) fill_one(tail + threadIdx.x);
  constexpr int kWarpVectors = kVectorsPerSearch * kWarpSize;
  for (int64_t first = (warp_index() * gridDim.x + task) * kWarpVectors + lane_index(); first < vectors;
       first += gridDim.x * kThreads * kVectorsPerSearch) {
    RunCursor cursor = start;
#pragma unroll 1
    for (int64_t i = first; i < min(first + kWarpVectors, vectors); i += kWarpSize) {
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

// In global memory. It starts as zeros.
struct Counters {
  Count totals[kKeys];
  TaskCounter tasks;
};

enum Phase { kCount, kListRuns, kFill };

__global__ __launch_bounds__(kThreads, 1) void counting_sort(Order order, int64_t count, const Bits* keys, Bits* sorted,
                                                             Counters* counters, Count* runs) {
  counters->tasks.run_phases([&](Task task) {
    if (task.phase == kCount) count_keys(task.index, order, keys, count, counters->totals);
    if (task.phase == kListRuns) list_runs(task.index, counters->totals, runs);
    if (task.phase == kFill) fill(task.index, order, runs, sorted, count);
    return task.phase != kFill;
  });
}

Status run(cudaStream_t stream, const Order& order, int64_t count, int64_t blocks, Scratch scratch, const Bits* keys,
           const void* /*payload*/, const void* /*offsets*/, Bits* sorted, void* /*sorted_values*/) {
  Counters* counters = scratch.take<Counters>(1);
  Count* runs = scratch.take<Count>(kKeys + 1);
  if (scratch.is_query) return scratch.size();
  GPUPRIMS_TRY(clear(stream, counters, sizeof(Counters) / 8));
  return launch<counting_sort>({blocks, kThreads, (kOwnKeys + 1) * 4, true}, stream, order, count, keys, sorted,
                               counters, runs);
}
