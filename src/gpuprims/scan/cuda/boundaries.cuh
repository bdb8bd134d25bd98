// The segment boundaries of all lines as one ascending list of positions in the flattened [outer, length].
#pragma once

#include <gpuprims/offsets.cuh>
#include <gpuprims/warp/search.cuh>

namespace gpuprims::scan {

struct Boundaries {
  Offsets offsets;
  int64_t lines;

  __device__ int64_t count() const { return lines * offsets.count; }

  // How many lie before `position`. kLanes adjacent lanes must call it together.
  template <int kLanes>
  __device__ int64_t count_before(int64_t position) const {
    if (position <= 0) return 0;
    int64_t line = (position - 1) / offsets.length, within = position - line * offsets.length;
    if (line >= lines) return count();
    auto is_before = [&](int64_t i) { return offsets[i] < within; };
    return line * offsets.count + cooperative_partition_point<kLanes>(0, offsets.count, is_before);
  }

  // The threads of a block together check the boundaries numbered [first, last), and visit each one's position.
  template <class Visit>
  __device__ void for_each(int64_t first, int64_t last, Visit visit) const {
    for (int64_t boundary = first + threadIdx.x; boundary < last; boundary += blockDim.x) {
      int64_t line = lines == 1 ? 0 : boundary / offsets.count, i = boundary - line * offsets.count;
      assert_offsets(offsets.is_valid(i));
      visit(line * offsets.length + offsets[i]);
    }
  }
};

}  // namespace gpuprims::scan
