// Reads segment boundaries of either index type.
#pragma once

#include <cassert>
#include <gpuprims/launch.cuh>

namespace gpuprims {

struct Offsets {
  const void* data;
  int64_t count;
  bool is_wide;    // int64 rather than int32; a run-time flag, to halve the number of builds
  int64_t length;  // of the dimension that they divide

  __device__ int64_t raw(int64_t i) const {
    return is_wide ? __ldg(static_cast<const long long*>(data) + i) : __ldg(static_cast<const int*>(data) + i);
  }

  // Clamped, so that a malformed offset never leads outside the data.
  __device__ int64_t operator[](int64_t i) const { return clamp(raw(i), 0, length); }

  __device__ bool is_valid(int64_t i) const {
    int64_t offset = raw(i);
    return offset >= 0 && offset <= length && (i == 0 || raw(i - 1) <= offset);
  }
};

__device__ inline void assert_offsets(bool valid) {
  assert(valid && "offsets must not decrease, and must lie between 0 and the size of the dimension");
}

}  // namespace gpuprims
