// Finds the heads that offsets put into each tile of a scan, and clears the look-back's slots.
//
// prepare_tiles finds each tile's range of boundaries, which the scan's own block then walks. A crowded tile is walked
// by flag_crowded_tiles instead, since that code would make the scan spill registers. Neither kernel is a template, so
// a unit compiles them once for all its variants.
#pragma once

#include "boundaries.cuh"

namespace gpuprims::scan {

constexpr int kSearchLanes = 8, kPrepareThreads = 256, kMaxCrowdBlocks = 1024;

// Tiles are numbered as they lie in memory. A group of threads takes `items` rows, and has a flag for each.
struct TileHeads {
  Boundaries boundaries;
  int tiles, groups, items, tile_rows;
  bool is_reversed;
  int64_t* first_boundary;  // of each tile, and one past the last; null without offsets
  uint64_t* crowd_flags;    // for each group of each tile, and set only where that is crowded

  __host__ __device__ bool is_crowd(int64_t count) const { return count > 2 * tile_rows; }

  // A boundary makes a head of the row after it, or in a reversed scan of the row before it.
  template <class Flags>
  __device__ void flag(Flags* of_groups, int64_t tile, int64_t position, int items, bool is_reversed) const {
    int64_t in_memory = position - is_reversed - tile * tile_rows;
    uint64_t row = is_reversed ? tile_rows - 1 - in_memory : in_memory;
    if (row < tile_rows) atomicOr(of_groups + unsigned(row) / items, Flags(1) << unsigned(row) % items);
  }

  // All threads must call it.
  template <class Flags, int kThreads, int kItems, bool kReverse>
  __device__ Flags flags_of(int64_t tile, int group) const {
    __shared__ Flags of_groups[kThreads];
    const int64_t* range = first_boundary + tile;
    bool is_crowded = is_crowd(range[1] - range[0]);
    of_groups[threadIdx.x] = is_crowded && threadIdx.x < groups ? Flags(crowd_flags[tile * groups + threadIdx.x]) : 0;
    __syncthreads();
    boundaries.for_each(range[is_crowded], range[1],
                        [&](int64_t position) { flag(of_groups, tile, position, kItems, kReverse); });
    __syncthreads();
    return of_groups[group];
  }

  void take_from(Scratch& scratch) {
    if (boundaries.offsets.count) first_boundary = scratch.take<int64_t>(tiles + 1);
    if (!is_crowd(boundaries.count())) return;
    boundaries.piles = scratch.take<Pile>(boundaries.chunks());
    crowd_flags = scratch.take<uint64_t>(int64_t(tiles) * groups);
  }
};

__global__ __launch_bounds__(kPrepareThreads) void prepare_tiles(const __grid_constant__ TileHeads heads,
                                                                 uint64_t* slot_words, int64_t word_count) {
  let_next_kernel_start();
  const Boundaries& boundaries = heads.boundaries;
  int64_t thread = int64_t(blockIdx.x) * kPrepareThreads + threadIdx.x, tile = thread / kSearchLanes;
  if (thread < word_count) slot_words[thread] = 0;
  if (boundaries.piles && thread / kWarpSize < boundaries.chunks()) boundaries.condense(thread / kWarpSize);
  if (!heads.first_boundary || tile > heads.tiles) return;
  // The first and last tiles take what lies beyond them, so that every offset is checked.
  int64_t found = tile == heads.tiles ? boundaries.count()
                  : tile == 0 ? 0
                              : boundaries.count_before<kSearchLanes>(tile * heads.tile_rows + heads.is_reversed);
  if (thread % kSearchLanes == 0) heads.first_boundary[tile] = found;
}

__global__ __launch_bounds__(kPrepareThreads) void flag_crowded_tiles(const __grid_constant__ TileHeads heads) {
  extern __shared__ unsigned long long of_groups[];
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (int64_t tile = blockIdx.x; tile < heads.tiles; tile += gridDim.x) {
    int64_t first = heads.first_boundary[tile], last = heads.first_boundary[tile + 1];
    if (!heads.is_crowd(last - first)) continue;
    for (int group = threadIdx.x; group < heads.groups; group += kPrepareThreads) of_groups[group] = 0;
    __syncthreads();
    heads.boundaries.for_each_by_chunk(
        first, last, [&](int64_t position) { heads.flag(of_groups, tile, position, heads.items, heads.is_reversed); });
    __syncthreads();
    for (int group = threadIdx.x; group < heads.groups; group += kPrepareThreads)
      heads.crowd_flags[tile * heads.groups + group] = of_groups[group];
  }
}

// The scan may overlap these kernels.
inline cudaError_t launch_preparation(cudaStream_t stream, const TileHeads& heads, void* slots, int64_t slot_bytes) {
  int64_t words = slot_bytes / sizeof(uint64_t), piles = heads.boundaries.piles ? heads.boundaries.chunks() : 0;
  int64_t searchers = heads.first_boundary ? int64_t(heads.tiles + 1) * kSearchLanes : 0;
  Grid grid{ceil_div(std::max({words, searchers, piles * kWarpSize}), kPrepareThreads), kPrepareThreads};
  GPUPRIMS_TRY(launch<prepare_tiles>(grid, stream, heads, static_cast<uint64_t*>(slots), words));
  if (!piles) return cudaSuccess;
  Grid of_crowds{std::min(heads.tiles, kMaxCrowdBlocks), kPrepareThreads, heads.groups * int(sizeof(uint64_t)), true};
  return launch<flag_crowded_tiles>(of_crowds, stream, heads);
}

}  // namespace gpuprims::scan
