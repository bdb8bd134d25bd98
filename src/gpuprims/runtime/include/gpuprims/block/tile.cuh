// The warp-striped arrangement of a tile: each warp holds a contiguous range, and its lanes take items in turn.
#pragma once

#include <gpuprims/launch.cuh>

namespace gpuprims {

// One thread's view of a tile. All warps but one are full or idle, so only that one checks bounds. Initialise the
// register arrays that go with it: what an idle warp leaves unset would stay live through all the enclosing loops.
template <int kItems>
struct WarpStripedTile {
  static constexpr int kWarpItems = kItems * kWarpSize;
  static_assert((kItems & (kItems - 1)) == 0);
  int first, count;  // the index of this thread's first item, and the number of items in the tile

  __device__ explicit WarpStripedTile(int count) : count(count) {
    uint32_t thread;  // volatile, or the compiler would keep all the indices in registers across every loop
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    first = thread / kWarpSize * kWarpItems + thread % kWarpSize;
  }

  __device__ int place(int i) const { return first + i * kWarpSize; }
  __device__ bool is_active() const { return (first & -kWarpItems) < count; }  // of the whole warp, as is_full
  __device__ bool is_full() const { return (first | (kWarpItems - 1)) < count; }

  // Calls use(i) for each of the thread's kItems, padding included, unless its whole warp is idle.
  template <class Use>
  __device__ void for_all(Use use) const {
    if (!is_active()) return;
#pragma unroll
    for (int i = 0; i < kItems; i++) use(i);
  }

  template <class Use>
  __device__ void for_items(Use use) const {
    if (is_full()) return for_all(use);
    for_all([&](int i) {
      if (i * kWarpSize < count - first) use(i);
    });
  }

  template <class Use>
  __device__ void for_padding(Use use) const {
    if (is_full()) return;
    for_all([&](int i) {
      if (i * kWarpSize >= count - first) use(i);
    });
  }

  // Padding repeats the last item.
  template <class T, class Held, class Stride>
  __device__ void load(const T* tile, Held (&items)[kItems], Stride stride) const {
    if (is_full()) {
      const T* own = tile + first * stride;
      for_all([&](int i) { items[i] = own[i * kWarpSize * stride]; });
    } else {
      for_all([&](int i) { items[i] = tile[min(place(i), count - 1) * stride]; });
    }
  }

  template <class T, class Held>
  __device__ void load(const T* tile, Held (&items)[kItems]) const {
    load(tile, items, 1);
  }
};

}  // namespace gpuprims
