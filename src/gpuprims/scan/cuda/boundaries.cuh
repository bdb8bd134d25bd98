// The segment boundaries of all lines as one ascending list of positions in the flattened [outer, length].
//
// A tile's block walks its own boundaries, and empty segments could give it any number of them. So the offsets are cut
// into chunks, and each chunk that spans only a few positions is condensed into a bitmap, called a pile. A crowded tile
// is walked by chunks, which takes at most a few boundaries for each of its rows.
#pragma once

#include <gpuprims/offsets.cuh>
#include <gpuprims/warp/search.cuh>

namespace gpuprims::scan {

struct Pile {
  static constexpr int kOffsets = 1024, kWords = 8, kPositions = 32 * kWords;

  int64_t first;  // position, or -1 if the chunk spans too many
  uint32_t words[kWords];
};

struct Boundaries {
  Offsets offsets;
  int64_t lines;
  Pile* piles;  // one for each chunk, or null

  __host__ __device__ int64_t count() const { return lines * offsets.count; }
  __host__ __device__ int64_t chunks() const { return ceil_div(offsets.count, Pile::kOffsets); }

  // How many lie before `position`. kLanes adjacent lanes must call it together.
  template <int kLanes>
  __device__ int64_t count_before(int64_t position) const {
    if (position <= 0) return 0;
    int64_t line = (position - 1) / offsets.length, within = position - line * offsets.length;
    if (line >= lines) return count();
    auto is_before = [&](int64_t i) { return offsets[i] < within; };
    return line * offsets.count + cooperative_partition_point<kLanes>(0, offsets.count, is_before);
  }

  // Checks the chunk's offsets if it makes a pile. A whole warp must call it.
  __device__ void condense(int64_t chunk) const {
    int64_t begin = chunk * Pile::kOffsets, end = min(begin + Pile::kOffsets, offsets.count), first = offsets[begin];
    bool is_pile = uint64_t(offsets[end - 1] - first) < Pile::kPositions, are_valid = true;
    if (lane_index() == 0) piles[chunk].first = is_pile ? first : -1;
    if (!is_pile) return;
    uint32_t words[Pile::kWords] = {};
#pragma unroll 4
    for (int round = 0; round < Pile::kOffsets / kWarpSize; round++) {
      int64_t i = min(begin + round * kWarpSize + lane_index(), end - 1);
      uint32_t place = uint32_t(offsets[i] - first);
      are_valid &= (offsets.raw(i) == offsets[i]) & (offsets.raw(max(i - 1, int64_t(0))) <= offsets.raw(i));
#pragma unroll
      for (int word = 0; word < Pile::kWords; word++) words[word] |= uint32_t(place / 32 == word) << place % 32;
    }
    assert_offsets(are_valid);
#pragma unroll
    for (int word = 0; word < Pile::kWords; word++) {
      uint32_t all = __reduce_or_sync(kAllLanes, words[word]);
      if (lane_index() == 0) piles[chunk].words[word] = all;
    }
  }

  // The threads of a block together check the boundaries numbered [first, last), and visit each one's position.
  template <class Visit>
  __device__ void for_each(int64_t first, int64_t last, Visit visit) const {
    for (int64_t boundary = first + threadIdx.x; boundary < last; boundary += blockDim.x) {
      int64_t line = lines == 1 ? 0 : boundary / offsets.count;
      check_and_visit(line, boundary - line * offsets.count, visit);
    }
  }

  // The same, but some other boundaries may be visited too. A thread takes a pile, and a warp any other chunk.
  // Neighbouring chunks go to different warps.
  template <class Visit>
  __device__ void for_each_by_chunk(int64_t first, int64_t last, Visit visit) const {
    int warps = blockDim.x / kWarpSize;
    first = chunk_of(first), last = chunk_of(last - 1) + 1;
    for (int64_t base = first + warp_index(); base < last; base += blockDim.x) {
      int64_t own = base + lane_index() * warps, own_start = own / chunks() * offsets.length;
      const Pile& pile = piles[own % chunks()];
      bool is_pile = own < last && pile.first >= 0;
#pragma unroll 1
      for (int word = 0; is_pile && word < Pile::kWords; word++) {
        for (uint32_t bits = pile.words[word]; bits; bits &= bits - 1) {
          visit(own_start + pile.first + 32 * word + __ffs(bits) - 1);
        }
      }
      for (uint32_t lanes = __ballot_sync(kAllLanes, own < last && !is_pile); lanes; lanes &= lanes - 1) {
        int64_t chunk = base + (__ffs(lanes) - 1) * warps, line = chunk / chunks(),
                begin = chunk % chunks() * Pile::kOffsets;
#pragma unroll 1
        for (int64_t i = begin + lane_index(); i < min(begin + Pile::kOffsets, offsets.count); i += kWarpSize) {
          check_and_visit(line, i, visit);
        }
      }
    }
  }

 private:
  // Among the chunks of all lines.
  __device__ int64_t chunk_of(int64_t boundary) const {
    return boundary / offsets.count * chunks() + boundary % offsets.count / Pile::kOffsets;
  }

  template <class Visit>
  __device__ void check_and_visit(int64_t line, int64_t i, Visit visit) const {
    assert_offsets(offsets.is_valid(i));
    visit(line * offsets.length + offsets[i]);
  }
};

}  // namespace gpuprims::scan
