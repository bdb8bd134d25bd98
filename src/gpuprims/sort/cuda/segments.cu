// A segmented sort of the ragged segments of contiguous rows, which buckets the segments by length on the GPU.
//
// In the first kernel, a block takes consecutive segments and groups the short ones by padded length. Its warps sort
// those with the network of warp/sort.cuh, reading and writing each item once. Longer ones join the work queue of the
// MSD sample sort, which runs next; sample_sort.cuh says why that cannot deadlock. Atomics decide only which warp or
// block sorts a segment, so every run gives the same result.
#include <gpuprims/device/clear.cuh>
#include <gpuprims/offsets.cuh>
#include <gpuprims/warp/sort.cuh>

#include "sample_sort.cuh"

using namespace gpuprims;
using namespace gpuprims::sort;
PARAMETERS

using Traits = SortTraits<Bits, kIsFloat, Value, kValueKind, kNarrows>;
using Config = SampleSortConfig<Traits, Index, kThreads, kBlocksPerSm, kTileItemsPerThread, kDigits, kSectorItems,
                                kMaxSamples, kMaxLeafThreads>;
using Params = SampleSortParams<Config>;
using ShortSort = WarpSort<Traits, Index>;
using Segment = ShortSort::Segment;
static_assert(kItemsPerThread == kSortItemsPerThread && kItemWords == Traits::Item::kWords);

constexpr int kMinLengthBits = ShortSort::kMinLengthBits, kMaxLengthBits = ShortSort::kMaxLengthBits;
constexpr int kShortThreads = 128, kShortWarps = kShortThreads / kWarpSize;
constexpr int kSegmentsPerThread = 4, kMaxSegments = kSegmentsPerThread * kShortThreads;
constexpr int kTargetItems = 4 * kShortWarps * kSortItemsPerWarp;  // of a block; more fill the warps' batches better

__global__ __launch_bounds__(kShortThreads) void sort_short_segments(const __grid_constant__ Params params,
                                                                     Offsets offsets, int block_segments) {
  __shared__ alignas(kVectorBytes) uint32_t tiles[kShortWarps][SharedItems<Traits::Item>::bytes(kSortItemsPerWarp) / 4];
  __shared__ Segment segments[kMaxSegments];
  __shared__ int class_sizes[kMaxLengthBits + 1];
  if (threadIdx.x <= kMaxLengthBits) class_sizes[threadIdx.x] = 0;
  __syncthreads();
  wait_for_previous_kernel();

  // Count the short segments of each length class, and queue the long ones.
  Segment own[kSegmentsPerThread];
  int ranks[kSegmentsPerThread];  // within its length class; negative for a segment that is not short
  auto class_of = [](const Segment& segment) { return max(32 - __clz(segment.last), kMinLengthBits); };
#pragma unroll
  for (int i = 0; i < kSegmentsPerThread; i++) {
    int in_block = i * kShortThreads + threadIdx.x;
    int64_t number = int64_t(blockIdx.x) * block_segments + in_block;
    int64_t row = number / (offsets.count + 1), segment = number - row * (offsets.count + 1);
    ranks[i] = -1;
    if (in_block >= block_segments || row >= params.sizes.rows) continue;
    if (segment < offsets.count) assert_offsets(offsets.is_valid(segment));
    int64_t begin = segment ? offsets[segment - 1] : 0, first = row * offsets.length + begin;
    int64_t count = (segment < offsets.count ? offsets[segment] : offsets.length) - begin;
    if (count > kSortItemsPerWarp) {
      params.work.add(Index(first), Index(count), kInput);
    } else if (count > 0) {
      own[i] = {Index(first), Index(first), uint32_t(count - 1), Value(begin)};
      ranks[i] = atomicAdd(class_sizes + class_of(own[i]), 1);
    }
  }
  __syncthreads();

  // List the short segments by class, the longest first.
#pragma unroll
  for (int i = 0; i < kSegmentsPerThread; i++) {
    if (ranks[i] < 0) continue;
    for (int bits = kMaxLengthBits; bits > class_of(own[i]); bits--) ranks[i] += class_sizes[bits];
    segments[ranks[i]] = own[i];
  }
  __syncthreads();

  // Sort them, handing batches of one class to the warps round-robin.
  for (int bits = kMaxLengthBits, class_begin = 0, batch = 0; bits >= kMinLengthBits;
       class_begin += class_sizes[bits--]) {
    int at_once = kSortItemsPerWarp >> bits;
    for (int done = 0; done < class_sizes[bits]; done += at_once) {
      if (batch++ % kShortWarps != warp_index()) continue;
      ShortSort::sort<kWarpSize>(params.order, params.buffers[kInput], params.result, segments + class_begin + done,
                                 min(class_sizes[bits] - done, at_once), bits, UnitStride(), UnitStride(),
                                 {tiles[warp_index()]});
      __syncwarp();
    }
  }
}

Status run(cudaStream_t stream, const Traits::Order& order, const SampleSortSizes& sizes, int64_t offset_count,
           bool offsets_are_wide, Scratch scratch, Bits* keys, void* payload, const void* offsets, Bits* sorted_keys,
           void* sorted_values) {
  int64_t items = sizes.rows * sizes.length, segments = sizes.rows * (offset_count + 1);
  Params params = Params::lay_out(order, sizes, std::min(segments, items / kSortItemsPerWarp), scratch, keys, payload,
                                  sorted_keys, sorted_values);
  if (scratch.is_query) return scratch.size();

  int block_segments = int(clamp(kTargetItems * (offset_count + 1) / sizes.length, kShortWarps, kMaxSegments));
  bool may_be_long = sizes.length > kSortItemsPerWarp;
  if (may_be_long) GPUPRIMS_TRY(clear(stream, params.progress, sizeof(Progress) / 8));
  GPUPRIMS_TRY(launch<sort_short_segments>({ceil_div(segments, block_segments), kShortThreads, 0, may_be_long}, stream,
                                           params, Offsets{offsets, offset_count, offsets_are_wide, sizes.length},
                                           block_segments));
  return may_be_long ? launch_sample_sort(params, SampleSort<Config>::kSample, stream) : cudaSuccess;
}
