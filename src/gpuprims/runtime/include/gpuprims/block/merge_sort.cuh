// A merge sort by one block in shared memory. In each round a thread finds its range of a merge by a merge path search,
// and merges it serially. It is adaptive: a thread whose run is already in place sits the round out.
#pragma once

#include <gpuprims/block/tile.cuh>
#include <gpuprims/warp/search.cuh>
#include <gpuprims/warp/sorting_network.cuh>

namespace gpuprims {

using SortTile = WarpStripedTile<kSortItemsPerThread>;

// The run that starts at `first` once the sorted ranges [begin, middle) and [middle, end) are merged.
template <class Item>
__device__ void merge_run(SharedItems<Item> shared, int begin, int middle, int end, int first, ThreadRun<Item>& items) {
  int left = partition_point(max(begin, first - (end - middle)), min(first, middle),
                             [&](int at) { return !(shared.get(middle + first - at - 1) < shared.get(at)); });
  int right = middle + first - left;
  Item of_left = shared.get(left), of_right = shared.get(min(right, end - 1));
#pragma unroll
  for (int i = 0; i < kSortItemsPerThread; i++) {
    bool takes_right = (right < end) & ((left >= middle) | (of_right < of_left));
    items[i] = select_item(takes_right, of_right, of_left);
    left += !takes_right, right += takes_right;
    Item next = shared.get(takes_right ? min(right, end - 1) : left);
    of_left = select_item(takes_right, of_left, next), of_right = select_item(takes_right, next, of_right);
  }
}

// Sorts `count` items, padded to whole runs, of which `items` is this thread's run, already sorted. The result is in
// `shared`. All threads must call it. Ends with __syncthreads().
template <class Item>
__device__ void merge_runs_in_block(ThreadRun<Item>& items, int count, SharedItems<Item> shared) {
  int first = threadIdx.x * kSortItemsPerThread, padded = ceil_div(count, kSortItemsPerThread) * kSortItemsPerThread;
  if (first < padded) shared.template put_run<kSortItemsPerThread>(first, items);
  __syncthreads();
#pragma unroll 1
  for (int width = kSortItemsPerThread; width < padded; width *= 2) {
    int begin = first & -2 * width, middle = begin + width;
    // The run moves unless it lies wholly on its own side of the other range.
    bool moves = max(first, middle) < padded &&
                 shared.get(max(first, middle)) < shared.get(min(first + kSortItemsPerThread, middle) - 1);
    if (moves) merge_run(shared, begin, middle, min(middle + width, padded), first, items);
    if (!__syncthreads_or(moves)) continue;
    if (moves) shared.template put_run<kSortItemsPerThread>(first, items);
    __syncthreads();
  }
}

}  // namespace gpuprims
