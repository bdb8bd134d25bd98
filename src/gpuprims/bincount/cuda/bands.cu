// A partitioned histogram, for more bins than shared memory holds: a radix partition by bin range, and then a
// privatised histogram of each range. The items of one range (or band) of bins are a bucket.
//
// 1. partition_tiles sorts each tile by bucket in shared memory, with a counting sort. It writes the tile to scratch,
//    with each value narrowed to its bin within the bucket. So each tile holds one run of each bucket.
// 2. The kernels of histogram.cuh give each bucket a block, which collects the bucket's run from every tile. A bucket
//    with many items is split into slices, each with a block of its own. Only those merge through global atomics.
//
// The input is read once. The narrowed items are written once and read once for each window of their bucket, or twice
// for scaled sums. No block waits for another. The order within a run may differ between calls, but all sums are of
// integers, so no result depends on it.
//
// The lines of a count along a dimension are one flat array here, with the bins numbered as they lie in the output.
#include <gpuprims/block/reduce.cuh>
#include <gpuprims/block/tile.cuh>
#include <gpuprims/device/clear.cuh>

#include "histogram.cuh"

using namespace gpuprims;
PARAMETERS

using bincount::GlobalWord;
using Sum = bincount::Accumulator<kAccumulator>;
using HistogramParams = bincount::HistogramParams<Sum, Out, kThreads, /*kMinBlocksPerSm=*/1>;
static_assert(Sum::kSharedBytes == kBinSharedBytes && Sum::kScratchBytes == kBinScratchBytes);

constexpr int kTileItems = kTileThreads * kThreadItems, kThreadCounters = kCounters / kTileThreads;
constexpr int kVectorItems = 8;  // that a thread of the second pass loads at once
constexpr int kMaxReplicaBits = 3;

struct Sizes {
  int64_t count, line_bins, bins;  // the items of all lines, the bins of one, and those of all
  int64_t buckets, bucket_bins, slice_items, max_split_buckets;
  Divisor<uint64_t> by_bucket, by_plane, by_inner;  // computed for Index, and stored in wide fields
};

struct Partitioned {
  LocalBin* local_bins;
  Weight* weights;
  uint16_t* starts;  // [tile][bucket], where each run starts, with one more entry for the last run's end
  GlobalWord* bucket_items;
};

__device__ inline Index divide(Index dividend, const Divisor<uint64_t>& by) {
  return Divisor<Index>{Index(by.value), Index(by.multiplier), Index(by.shift)}.divide(dividend);
}

// The bin of the item at `at`, as an index into the output. An out-of-range value gets the bucket after the last.
__device__ inline Index bin_of(int64_t value, Index at, const Sizes& sizes) {
  Index bin = Index(value);
  if (kHasLines) {
    Index inner = sizes.by_inner.value, column = at - divide(at, sizes.by_inner) * inner;
    bin = (divide(at, sizes.by_plane) * Index(sizes.line_bins) + bin) * inner + column;
  }
  return uint64_t(value) < sizes.line_bins ? bin : Index(sizes.buckets * sizes.bucket_bins);
}

template <class T>
__device__ void write_tile(const T* staged, uint32_t count, T* tile) {
  constexpr int kEach = kVectorBytes / sizeof(T);
  for (uint32_t i = threadIdx.x * kEach; i < ceil_div(count, kVectorItems) * kVectorItems; i += kTileThreads * kEach) {
    store_vector(tile + i, load_vector<kEach>(staged + i));
  }
}

struct TileStorage {
  alignas(kVectorBytes) uint32_t counters[kCounters];
  alignas(kVectorBytes) LocalBin local_bins[kTileItems];
  alignas(kVectorBytes) Weight weights[Sum::kIsCount ? 1 : kTileItems];
  uint32_t warp_totals[kWarpSize];
};
static_assert(sizeof(TileStorage) <= kSharedLimit);

__global__ __launch_bounds__(kTileThreads,
                             kTileBlocksPerSm) void partition_tiles(const __grid_constant__ Sizes sizes,
                                                                    int replica_bits, const Value* values,
                                                                    const Weight* weights, Partitioned partitioned,
                                                                    const __grid_constant__ HistogramParams params) {
  extern __shared__ uint4 shared[];
  if (params.is_needless()) return wait_for_previous_kernel();
  TileStorage& storage = *reinterpret_cast<TileStorage*>(shared);
  int64_t first = int64_t(blockIdx.x) * kTileItems;
  WarpStripedTile<kThreadItems> tile(int(min(sizes.count - first, int64_t(kTileItems))));
  uint32_t buckets = uint32_t(sizes.buckets), own_replica = threadIdx.x & ((1 << replica_bits) - 1);
  std::common_type_t<Value, int> own[kThreadItems] = {};
  tile.load(values + first, own);
  tile.for_padding([&](int i) { own[i] = -1; });
  clear_counters<kThreadCounters>(storage.counters);
  __syncthreads();

  // Rank each item within its counter. Until the scan, a slot holds | rank : 16 | counter : 16 |.
  uint32_t slots[kThreadItems] = {}, local_bins[kThreadItems] = {};
  tile.for_all([&](int i) {
    Index bin = bin_of(own[i], Index(first) + tile.place(i), sizes), bucket = divide(bin, sizes.by_bucket);
    local_bins[i] = uint32_t(bin - bucket * Index(sizes.bucket_bins));
    slots[i] = uint32_t(bucket) << replica_bits | own_replica;
  });
  if (!Sum::kIsCount && threadIdx.x == 0) prefetch(weights + first, tile.count * sizeof(Weight));
  tile.for_all([&](int i) { slots[i] += atomicAdd(storage.counters + slots[i], 1) << 16; });
  __syncthreads();

  // Scan the counters, and scatter the items to their slots in shared memory.
  scan_counters<kThreadCounters>(storage.counters, storage.warp_totals);
  tile.for_all([&](int i) { slots[i] = storage.counters[slots[i] & 0xffff] + (slots[i] >> 16); });
  tile.for_all([&](int i) { storage.local_bins[slots[i]] = LocalBin(local_bins[i]); });
  if constexpr (!Sum::kIsCount) {
    Weight own_weights[kThreadItems] = {};
    tile.load(weights + first, own_weights);
    tile.for_all([&](int i) { storage.weights[slots[i]] = own_weights[i]; });
  }
  __syncthreads();

  // Write the tile without its out-of-range items, and then the bounds of its runs.
  uint32_t counted = storage.counters[buckets << replica_bits];
  write_tile(storage.local_bins, counted, partitioned.local_bins + first);
  if (!Sum::kIsCount) write_tile(storage.weights, counted, partitioned.weights + first);
  wait_for_previous_kernel();
  for (uint32_t bucket = threadIdx.x; bucket <= buckets; bucket += kTileThreads) {
    uint32_t start = storage.counters[bucket << replica_bits];
    uint32_t end = storage.counters[min(bucket + 1, buckets) << replica_bits];
    partitioned.starts[blockIdx.x * (sizes.buckets + 1) + bucket] = start;
    if (end > start) atomicAdd(partitioned.bucket_items + bucket, end - start);
  }
}

__shared__ uint32_t earlier_vectors[kThreads + 1], warp_totals[kWarpSize];
__shared__ ushort2 runs[kThreads];  // the start and end of each, within its tile
static_assert(sizeof(earlier_vectors) + sizeof(warp_totals) + sizeof(runs) < kReservedBytes);

// A bucket has a block for each of its slices and windows. Of n slices, slice i takes tiles i, i + n, i + 2n and so on.
struct BucketSource {
  static constexpr bool kSkipsRangeCheck = false;
  Sizes sizes;
  Partitioned partitioned;
  int64_t window, windows;

  struct BlockSlice : bincount::BlockBins {
    uint32_t bucket, first_local_bin, index, slices;
  };

  __device__ bool find_slice(BlockSlice& slice) const { return locate(slice, false); }
  __device__ bool find_global_bins(BlockSlice& slice) const { return locate(slice, true); }

  // A load-balancing search: each thread looks up the bucket's run in one tile, and the vectors of all those runs are
  // then divided evenly among the threads. Calls __syncthreads(), so all threads must call it.
  template <class Use>
  __device__ void for_each(const BlockSlice& slice, Use use) const {
    int64_t tiles = ceil_div(sizes.count, kTileItems), step = int64_t(kThreads) * slice.slices;
    auto run_in = [&](int64_t tile) {
      const uint16_t* start = partitioned.starts + tile * (sizes.buckets + 1) + slice.bucket;
      return tile < tiles ? ushort2{start[0], start[1]} : ushort2{};
    };
    ushort2 next = run_in(slice.index + int64_t(threadIdx.x) * slice.slices);
    for (int64_t first = slice.index; first < tiles; first += step) {
      ushort2 own = next;
      next = run_in(first + step + int64_t(threadIdx.x) * slice.slices);
      uint32_t vectors = own.x < own.y ? (own.y - 1) / kVectorItems - own.x / kVectorItems + 1 : 0;
      uint32_t earlier = exclusive_sum_in_block(vectors, warp_totals);
      runs[threadIdx.x] = own;
      earlier_vectors[threadIdx.x] = earlier;
      if (threadIdx.x == kThreads - 1) earlier_vectors[kThreads] = earlier + vectors;
      __syncthreads();
      for (uint32_t vector = threadIdx.x, end = earlier_vectors[kThreads]; vector < end; vector += kThreads) {
        uint32_t owner = 0;
#pragma unroll
        for (int half = kThreads / 2; half > 0; half /= 2) owner += earlier_vectors[owner + half] <= vector ? half : 0;
        ushort2 run = runs[owner];
        uint32_t slot = (run.x / kVectorItems + vector - earlier_vectors[owner]) * kVectorItems;
        int64_t at = (first + int64_t(owner) * slice.slices) * kTileItems + slot;
        auto local_bins = load_vector<kVectorItems>(partitioned.local_bins + at);
        Vector<Weight, kVectorItems> weights = {};
        if (!Sum::kIsCount) weights = load_vector<kVectorItems>(partitioned.weights + at);
#pragma unroll
        for (int i = 0; i < kVectorItems; i++) {
          use(slot + i - run.x < uint32_t(run.y - run.x) ? local_bins[i] - slice.first_local_bin : ~0u, weights[i]);
        }
      }
    }
  }

 private:
  // Maps blocks to the slices of all buckets in order, or else to the split buckets: those that have several slices.
  // Only the GPU knows the buckets' sizes, so each block scans them.
  // Calls __syncthreads(), so all threads must call it.
  __device__ bool locate(BlockSlice& slice, bool visits_split_buckets) const {
    constexpr int kEach = kCounters / kThreads;
    __shared__ uint4 found;  // the bucket, the slice's index, the bucket's slices, and the split buckets before it
    wait_for_previous_kernel();
    uint32_t slices[kEach], sum = 0, wanted = blockIdx.x / uint32_t(windows);
    // One scan counts both: | split buckets : 16 | slices : 16 |.
    auto packed = [](uint32_t slices) { return (slices > 1) << 16 | slices; };
#pragma unroll
    for (int i = 0; i < kEach; i++) {
      uint32_t bucket = threadIdx.x * kEach + i;
      slices[i] = bucket < sizes.buckets
                      ? uint32_t((max(partitioned.bucket_items[bucket], GlobalWord(1)) - 1) / sizes.slice_items) + 1
                      : 0;
      sum += packed(slices[i]);
    }
    if (threadIdx.x == 0) found = {};
    sum = exclusive_sum_in_block(sum, warp_totals);
#pragma unroll
    for (int i = 0; i < kEach; sum += packed(slices[i++])) {
      uint32_t index = wanted - (sum & 0xffff);
      if (visits_split_buckets ? slices[i] > 1 && sum >> 16 == wanted : index < slices[i]) {
        found = {threadIdx.x * kEach + i, index, slices[i], sum >> 16};
      }
    }
    __syncthreads();
    slice.bucket = found.x, slice.index = found.y, slice.slices = found.z;
    slice.first_local_bin = blockIdx.x % uint32_t(windows) * uint32_t(window);
    slice.first_bin = slice.bucket * sizes.bucket_bins + slice.first_local_bin;
    slice.first_global = found.w * sizes.bucket_bins + slice.first_local_bin;
    slice.bins =
        uint32_t(clamp(min(sizes.bucket_bins - slice.first_local_bin, sizes.bins - slice.first_bin), 0, window));
    slice.is_exclusive = slice.slices == 1;
    return slice.slices > 0 && slice.bins > 0;
  }
};

__global__ __launch_bounds__(kThreads) void clear_global_sums(const __grid_constant__ BucketSource source,
                                                              const __grid_constant__ HistogramParams params) {
  BucketSource::BlockSlice slice;
  if (!source.find_global_bins(slice)) return;
  for (uint32_t bin = threadIdx.x; bin < slice.bins; bin += kThreads) {
    for (int plane = 0; plane < Sum::kPlanes; plane++) params.global(slice, bin, plane) = 0;
  }
}

Status run(cudaStream_t stream, const Sizes& sizes, const bincount::HistogramShape& histogram, Scratch scratch,
           bool* needs_scales, const Value* values, const Weight* weights, Out* output) {
  int64_t tiles = ceil_div(sizes.count, kTileItems),
          plane_size = Sum::kIsCount ? 0 : sizes.max_split_buckets * sizes.bucket_bins;
  Partitioned partitioned{scratch.take<LocalBin>(tiles * kTileItems),
                          scratch.take<Weight>(Sum::kIsCount ? 0 : tiles * kTileItems),
                          scratch.take<uint16_t>(tiles * (sizes.buckets + 1)), scratch.take<GlobalWord>(sizes.buckets)};
  HistogramParams params{histogram, output, scratch.take<GlobalWord>(Sum::kPlanes * plane_size), plane_size,
                         needs_scales};
  if (scratch.is_query) return scratch.size();

  if (needs_scales && !Sum::kIsScaled) GPUPRIMS_TRY(cudaMemsetAsync(needs_scales, 0, sizeof(bool), stream));
  int replica_bits = 0;  // replicas of a bucket's counter reduce contention between equal values
  while (replica_bits < kMaxReplicaBits && (sizes.buckets + 1) << (replica_bits + 1) <= kCounters) replica_bits++;
  GPUPRIMS_TRY(clear(stream, partitioned.bucket_items, sizes.buckets));
  if (tiles) {
    GPUPRIMS_TRY(launch<partition_tiles>({tiles, kTileThreads, sizeof(TileStorage), true}, stream, sizes, replica_bits,
                                         values, weights, partitioned, params));
  }
  BucketSource source{sizes, partitioned, histogram.window, ceil_div(sizes.bucket_bins, histogram.window)};
  int64_t global_blocks = sizes.max_split_buckets * source.windows;
  if (global_blocks) {
    GPUPRIMS_TRY(launch<clear_global_sums>({global_blocks, kThreads, 0, true}, stream, source, params));
  }
  return bincount::launch_histogram(stream, source, params,
                                    (sizes.buckets + sizes.count / sizes.slice_items) * source.windows, global_blocks);
}
