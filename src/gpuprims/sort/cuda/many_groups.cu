// The two kernels around the stable sort that serves group_by. Before it, one copies the ids, and gives those in no
// group the key `groups`. After it, the other finds each group's offset by a binary search of the sorted keys.
// Neighbouring threads take nearly the same path, so most steps hit a cache. Threads are independent in both.
#include <gpuprims/warp/search.cuh>

using namespace gpuprims;
PARAMETERS

constexpr int kThreads = 256, kItems = 4;

// Bits is unsigned, so a negative id counts as large.
__global__ __launch_bounds__(kThreads) void make_keys(int64_t count, Bits groups, const Bits* ids, Key* keys) {
  int64_t first = int64_t(blockIdx.x) * kThreads * kItems + threadIdx.x;
  Bits own[kItems];
#pragma unroll
  for (int i = 0; i < kItems; i++) own[i] = ids[min(first + i * kThreads, count - 1)];
#pragma unroll
  for (int i = 0; i < kItems; i++) {
    if (first + i * kThreads < count) keys[first + i * kThreads] = Key(min(own[i], groups));
  }
}

__global__ __launch_bounds__(kThreads) void find_offsets(int64_t count, int64_t groups, const Key* keys,
                                                         Offset* offsets) {
  int64_t group = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (group <= groups) offsets[group] = partition_point(int64_t(0), count, [&](int64_t i) { return keys[i] < group; });
}

// Launches the second kernel if there are offsets to write, and else the first.
Status run(cudaStream_t stream, int64_t count, int64_t groups, const Bits* ids, Key* keys, Offset* offsets) {
  if (offsets) return launch<find_offsets>({groups / kThreads + 1, kThreads}, stream, count, groups, keys, offsets);
  return launch<make_keys>({ceil_div(count, kThreads * kItems), kThreads}, stream, count, Bits(groups), ids, keys);
}
