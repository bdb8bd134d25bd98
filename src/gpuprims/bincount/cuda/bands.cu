// Counts or sums more bins than a few tables hold, by first gathering the items by band: a range of bins.
//
// One kernel sorts each tile by band in shared memory, and writes it back with each value cut to its place in the band.
// Then a block collects one band's run from every tile. So the input is read once, and no atomic leaves the chip,
// except where a band has so many items that several blocks share it. The order within a run may differ between calls;
// no result depends on it.
//
// The lines of a count along a dimension are one flat array here, with the bins numbered as they lie in the output.
#include <gpuprims/clear.cuh>
#include <gpuprims/numeric.cuh>
#include <gpuprims/offsets.cuh>

using namespace gpuprims;
PARAMETERS
#include "tally.cuh"

constexpr int kTileItems = 16, kTile = kTileThreads * kTileItems;
constexpr int kCounters = 2048, kCountersEach = kCounters / kTileThreads;  // bands are fewer
constexpr int kGathered = 8;                                               // items that a thread loads at once
using Hand = HandOf<kTileItems>;

struct Sizes {
  int64_t count, line_bins, bins;  // the items of all lines, the bins of one, and those of all
  int64_t bands, band_bins, slice_items, most_shared_bands;
  Divisor<uint64_t> by_band, by_plane, by_inner;  // for Index, though the fields are wide
};

struct Sorted {
  Local* places;
  Weight* weights;
  uint16_t* starts;  // for each tile, of each band and of its end
  Total* band_items;
};

__device__ inline Index divide(Index dividend, const Divisor<uint64_t>& by) {
  return Divisor<Index>{Index(by.value), Index(by.multiplier), Index(by.shift)}.divide(dividend);
}

// The output's index for the value at `at`, or a bin in the band after the last.
__device__ inline Index bin_of(int64_t value, Index at, const Sizes& sizes) {
  Index bin = Index(value);
  if (kHasLines) {
    Index inner = sizes.by_inner.value, column = at - divide(at, sizes.by_inner) * inner;
    bin = (divide(at, sizes.by_plane) * Index(sizes.line_bins) + bin) * inner + column;
  }
  return uint64_t(value) < sizes.line_bins ? bin : Index(sizes.bands * sizes.band_bins);
}

template <class T>
__device__ void write_tile(const T* staged, uint32_t count, T* tile) {
  constexpr int kEach = kVectorBytes / sizeof(T);
  for (uint32_t i = threadIdx.x * kEach; i < ceil_div(count, kGathered) * kGathered; i += kTileThreads * kEach) {
    store_vector(tile + i, load_vector<kEach>(staged + i));
  }
}

struct TileMemory {
  alignas(kVectorBytes) uint32_t counters[kCounters];
  alignas(kVectorBytes) Local places[kTile];
  alignas(kVectorBytes) Weight weights[kIsCount ? 1 : kTile];
  uint32_t of_warps[kWarpSize];
};
static_assert(sizeof(TileMemory) <= kSharedLimit);

__global__ __launch_bounds__(kTileThreads, kTileBlocks) void sort_tiles(const __grid_constant__ Sizes sizes,
                                                                        int copy_bits, const Value* values,
                                                                        const Weight* weights, Sorted sorted) {
  extern __shared__ uint4 shared[];
  TileMemory& memory = *reinterpret_cast<TileMemory*>(shared);
  int64_t first = int64_t(blockIdx.x) * kTile;
  Hand hand(int(min(sizes.count - first, int64_t(kTile))));
  uint32_t bands = uint32_t(sizes.bands), own_copy = threadIdx.x & ((1 << copy_bits) - 1);
  std::common_type_t<Value, int> own[kTileItems] = {};
  hand.load(values + first, own);
  hand.for_padding([&](int i) { own[i] = -1; });
  clear_counters<kCountersEach>(memory.counters);
  __syncthreads();

  uint32_t slots[kTileItems] = {}, places[kTileItems] = {};  // a slot starts as | turn : 16 | counter : 16 |
  hand.for_all([&](int i) {
    Index bin = bin_of(own[i], Index(first) + hand.place(i), sizes), band = divide(bin, sizes.by_band);
    places[i] = uint32_t(bin - band * Index(sizes.band_bins));
    slots[i] = uint32_t(band) << copy_bits | own_copy;
  });
  if (!kIsCount && threadIdx.x == 0) prefetch(weights + first, hand.count * sizeof(Weight));
  hand.for_all([&](int i) { slots[i] += atomicAdd(memory.counters + slots[i], 1) << 16; });
  __syncthreads();
  scan_counters<kCountersEach>(memory.counters, memory.of_warps);
  hand.for_all([&](int i) { slots[i] = memory.counters[slots[i] & 0xffff] + (slots[i] >> 16); });
  hand.for_all([&](int i) { memory.places[slots[i]] = Local(places[i]); });
  if constexpr (!kIsCount) {
    Weight own_weights[kTileItems] = {};
    hand.load(weights + first, own_weights);
    hand.for_all([&](int i) { memory.weights[slots[i]] = own_weights[i]; });
  }
  __syncthreads();

  uint32_t counted = memory.counters[bands << copy_bits];
  write_tile(memory.places, counted, sorted.places + first);
  if (!kIsCount) write_tile(memory.weights, counted, sorted.weights + first);
  wait_for_previous_kernel();
  for (uint32_t band = threadIdx.x; band <= bands; band += kTileThreads) {
    uint32_t start = memory.counters[band << copy_bits], end = memory.counters[min(band + 1, bands) << copy_bits];
    sorted.starts[blockIdx.x * (sizes.bands + 1) + band] = start;
    if (end > start) atomicAdd(sorted.band_items + band, end - start);
  }
}

__shared__ uint32_t earlier_vectors[kThreads + 1], of_warps[kWarpSize];
__shared__ ushort2 runs[kThreads];

// A band has a block for each of its slices and windows. A slice is every so-manyth tile.
struct Bands {
  static constexpr bool kHasRoom = false;
  Sizes sizes;
  Sorted sorted;
  int64_t window, windows;

  struct Part : Share {
    uint32_t band, first_place, slice, slices;
  };

  __device__ bool find(Part& part) const { return locate(part, false); }
  __device__ bool find_totals(Part& part) const { return locate(part, true); }

  // A thread looks up the band's run in one tile. Then all threads share the vectors of those runs evenly.
  template <class Use>
  __device__ void for_each(const Part& part, Use use) const {
    int64_t tiles = ceil_div(sizes.count, kTile), step = int64_t(kThreads) * part.slices;
    auto run_in = [&](int64_t tile) {
      const uint16_t* start = sorted.starts + tile * (sizes.bands + 1) + part.band;
      return tile < tiles ? ushort2{start[0], start[1]} : ushort2{};
    };
    ushort2 next = run_in(part.slice + int64_t(threadIdx.x) * part.slices);
    for (int64_t first = part.slice; first < tiles; first += step) {
      ushort2 own = next;
      next = run_in(first + step + int64_t(threadIdx.x) * part.slices);
      uint32_t vectors = own.x < own.y ? (own.y - 1) / kGathered - own.x / kGathered + 1 : 0;
      uint32_t earlier = exclusive_sum_in_block(vectors, of_warps);
      runs[threadIdx.x] = own;
      earlier_vectors[threadIdx.x] = earlier;
      if (threadIdx.x == kThreads - 1) earlier_vectors[kThreads] = earlier + vectors;
      __syncthreads();
      for (uint32_t vector = threadIdx.x, end = earlier_vectors[kThreads]; vector < end; vector += kThreads) {
        uint32_t owner = 0;
#pragma unroll
        for (int half = kThreads / 2; half > 0; half /= 2) owner += earlier_vectors[owner + half] <= vector ? half : 0;
        ushort2 run = runs[owner];
        uint32_t slot = (run.x / kGathered + vector - earlier_vectors[owner]) * kGathered;
        int64_t at = (first + int64_t(owner) * part.slices) * kTile + slot;
        auto places = load_vector<kGathered>(sorted.places + at);
        Vector<Weight, kGathered> weights = {};
        if (!kIsCount) weights = load_vector<kGathered>(sorted.weights + at);
#pragma unroll
        for (int i = 0; i < kGathered; i++) {
          use(slot + i - run.x < uint32_t(run.y - run.x) ? places[i] - part.first_place : ~0u, weights[i]);
        }
      }
    }
  }

 private:
  // Blocks go to the slices of all bands in turn, or else to the bands that have several.
  __device__ bool locate(Part& part, bool counts_shared_bands) const {
    constexpr int kEach = kCounters / kThreads;
    __shared__ uint4 found;
    wait_for_previous_kernel();
    uint32_t slices[kEach], sum = 0, wanted = blockIdx.x / uint32_t(windows);
    auto tally = [](uint32_t slices) { return (slices > 1) << 16 | slices; };
#pragma unroll
    for (int i = 0; i < kEach; i++) {
      uint32_t band = threadIdx.x * kEach + i;
      slices[i] =
          band < sizes.bands ? uint32_t((max(sorted.band_items[band], Total(1)) - 1) / sizes.slice_items) + 1 : 0;
      sum += tally(slices[i]);
    }
    if (threadIdx.x == 0) found = {};
    sum = exclusive_sum_in_block(sum, of_warps);
#pragma unroll
    for (int i = 0; i < kEach; sum += tally(slices[i++])) {
      uint32_t slice = wanted - (sum & 0xffff);
      if (counts_shared_bands ? slices[i] > 1 && sum >> 16 == wanted : slice < slices[i]) {
        found = {threadIdx.x * kEach + i, slice, slices[i], sum >> 16};
      }
    }
    __syncthreads();
    part.band = found.x, part.slice = found.y, part.slices = found.z;
    part.first_place = blockIdx.x % uint32_t(windows) * uint32_t(window);
    part.first_bin = part.band * sizes.band_bins + part.first_place;
    part.first_total = found.w * sizes.band_bins + part.first_place;
    part.bins = uint32_t(clamp(min(sizes.band_bins - part.first_place, sizes.bins - part.first_bin), 0, window));
    part.is_whole = part.slices == 1;
    return part.slices > 0 && part.bins > 0;
  }
};

__global__ __launch_bounds__(kThreads) void clear_totals(const __grid_constant__ Bands bands,
                                                         const __grid_constant__ Tally tally) {
  Bands::Part share;
  if (!bands.find_totals(share)) return;
  for (uint32_t bin = threadIdx.x; bin < share.bins; bin += kThreads) {
    for (int plane = 0; plane < kPlanes; plane++) tally.total(share, bin, plane) = 0;
  }
}

Answer run(cudaStream_t stream, const Sizes& sizes, const TableShape& table, Scratch scratch, const Value* values,
           const Weight* weights, Out* output) {
  int64_t tiles = ceil_div(sizes.count, kTile), plane = kIsCount ? 0 : sizes.most_shared_bands * sizes.band_bins;
  Sorted sorted{scratch.take<Local>(tiles * kTile), scratch.take<Weight>(kIsCount ? 0 : tiles * kTile),
                scratch.take<uint16_t>(tiles * (sizes.bands + 1)), scratch.take<Total>(sizes.bands)};
  Tally tally{table, output, scratch.take<Total>(kPlanes * plane), plane};
  if (scratch.is_query) return scratch.size();

  int copy_bits = 0;  // copies of a band's counter, so that equal values collide less
  while (copy_bits < 3 && (sizes.bands + 1) << (copy_bits + 1) <= kCounters) copy_bits++;
  GPUPRIMS_TRY(clear(stream, sorted.band_items, sizes.bands));
  if (tiles)
    GPUPRIMS_TRY(launch<sort_tiles>({tiles, kTileThreads, sizeof(TileMemory), true}, stream, sizes, copy_bits, values,
                                    weights, sorted));
  Bands bands{sizes, sorted, table.window, ceil_div(sizes.band_bins, table.window)};
  int64_t total_blocks = sizes.most_shared_bands * bands.windows;
  if (total_blocks) GPUPRIMS_TRY(launch<clear_totals>({total_blocks, kThreads, 0, true}, stream, bands, tally));
  return launch_tally(stream, bands, tally, (sizes.bands + sizes.count / sizes.slice_items) * bands.windows,
                      total_blocks);
}

GPUPRIMS_EXPORT(run)
