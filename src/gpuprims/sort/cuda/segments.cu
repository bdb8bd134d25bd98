// Sorts the ragged segments of contiguous rows, classed by length on the device.
//
// A block takes consecutive segments and groups the short ones by padded length; its warps sort those as
// short_sort.cuh does rows. Longer ones join the backlog of distribute.cuh, which runs next.
#include <gpuprims/clear.cuh>

using namespace gpuprims;
PARAMETERS

#include "distribute.cuh"
#include "short_sort.cuh"

constexpr int kClassThreads = 128, kClassWarps = kClassThreads / kWarpSize;
constexpr int kSegmentsEach = 4, kMostSegments = kSegmentsEach * kClassThreads;
constexpr int kItemsToAimFor = 2 * kClassWarps * kWarpItems;  // in a block; more fill the warps better

__global__ __launch_bounds__(kClassThreads) void sort_short_segments(const __grid_constant__ Job job, Offsets offsets,
                                                                     int block_segments) {
  __shared__ alignas(kVectorBytes) uint32_t tiles[kClassWarps][ItemTile::bytes(kWarpItems) / 4];
  __shared__ Span spans[kMostSegments];
  __shared__ int class_sizes[kMostLengthBits + 1];
  if (threadIdx.x <= kMostLengthBits) class_sizes[threadIdx.x] = 0;
  __syncthreads();
  wait_for_previous_kernel();

  Span own[kSegmentsEach];
  int turns[kSegmentsEach];  // negative for a segment that is not short
  auto class_of = [](const Span& span) { return max(32 - __clz(span.last), kLeastLengthBits); };
#pragma unroll
  for (int i = 0; i < kSegmentsEach; i++) {
    int in_block = i * kClassThreads + threadIdx.x;
    int64_t number = int64_t(blockIdx.x) * block_segments + in_block;
    int64_t row = number / (offsets.count + 1), segment = number - row * (offsets.count + 1);
    turns[i] = -1;
    if (in_block >= block_segments || row >= job.sizes.rows) continue;
    if (segment < offsets.count) assert_offsets(offsets.is_valid(segment));
    int64_t begin = segment ? offsets[segment - 1] : 0, first = row * offsets.length + begin;
    int64_t count = (segment < offsets.count ? offsets[segment] : offsets.length) - begin;
    if (count > kWarpItems) {
      job.backlog.add(Index(first), Index(count), kInput);
    } else if (count > 0) {
      own[i] = {Index(first), Index(first), uint32_t(count - 1), Cargo(begin)};
      turns[i] = atomicAdd(class_sizes + class_of(own[i]), 1);
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSegmentsEach; i++) {
    if (turns[i] < 0) continue;
    for (int bits = kMostLengthBits; bits > class_of(own[i]); bits--) turns[i] += class_sizes[bits];
    spans[turns[i]] = own[i];
  }
  __syncthreads();

  // The warps take turns; the longest class comes first.
  for (int bits = kMostLengthBits, class_begin = 0, pass = 0; bits >= kLeastLengthBits;
       class_begin += class_sizes[bits--]) {
    int at_once = kWarpItems >> bits;
    for (int done = 0; done < class_sizes[bits]; done += at_once) {
      if (pass++ % kClassWarps != warp_index()) continue;
      sort_spans<kWarpSize>(job.order, job.buffers[kInput], job.result, spans + class_begin + done,
                            min(class_sizes[bits] - done, at_once), bits, Adjacent(), Adjacent(),
                            ItemTile{tiles[warp_index()]});
      __syncwarp();
    }
  }
}

Answer run(cudaStream_t stream, const Order& order, const Sizes& sizes, int64_t offset_count, bool offsets_are_wide,
           Scratch scratch, Bits* keys, void* payload, const void* offsets, Bits* sorted_keys, void* sorted_cargo) {
  int64_t items = sizes.rows * sizes.length, segments = sizes.rows * (offset_count + 1);
  Job job =
      lay_out(order, sizes, std::min(segments, items / kWarpItems), scratch, keys, payload, sorted_keys, sorted_cargo);
  if (scratch.is_query) return scratch.size();

  int block_segments = int(clamp(2 * kItemsToAimFor * (offset_count + 1) / sizes.length, kClassWarps, kMostSegments));
  bool may_be_long = sizes.length > kWarpItems;
  if (may_be_long) GPUPRIMS_TRY(clear_progress(job, stream));
  GPUPRIMS_TRY(launch<sort_short_segments>({ceil_div(segments, block_segments), kClassThreads, 0, may_be_long}, stream,
                                           job, Offsets{offsets, offset_count, offsets_are_wide, sizes.length},
                                           block_segments));
  return may_be_long ? launch_distribute(job, stream) : cudaSuccess;
}

GPUPRIMS_EXPORT(run)
