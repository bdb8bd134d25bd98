// The segment boundaries of all rows as one ascending list of positions in the flattened [outer, length].
#pragma once

#include <gpuprims/offsets.cuh>

namespace gpuprims {

struct Boundaries {
  Offsets offsets;
  int64_t rows;

  __device__ int64_t count() const { return rows * offsets.count; }

  // How many lie before `position`. By kLanes lanes together.
  template <int kLanes>
  __device__ int64_t count_before(int64_t position) const {
    if (position <= 0) return 0;
    int64_t row = (position - 1) / offsets.length, within = position - row * offsets.length;
    if (row >= rows) return count();
    auto is_before = [&](int64_t i) { return offsets[i] < within; };
    return row * offsets.count + cooperative_partition_point<kLanes>(0, offsets.count, is_before);
  }

  // By a whole block: checks the boundaries numbered [first, last), and visits each one's position.
  template <class Visit>
  __device__ void for_each(int64_t first, int64_t last, Visit visit) const {
    for (int64_t boundary = first + threadIdx.x; boundary < last; boundary += blockDim.x) {
      int64_t row = rows == 1 ? 0 : boundary / offsets.count, i = boundary - row * offsets.count;
      assert_offsets(offsets.is_valid(i));
      visit(row * offsets.length + offsets[i]);
    }
  }
};

}  // namespace gpuprims
