// Finds the rows of a sort along the middle dimension of [outer, length, inner].
#pragma once

#include <gpuprims/numeric.cuh>

namespace gpuprims::sort {

struct Rows {
  int64_t count, length;
  Divisor<uint64_t> inner;
  int64_t outer_stride, item_stride, inner_stride;  // of the input keys; all other arrays are contiguous

  struct Start {
    int64_t of_keys, of_others;
  };

  __device__ Start start(int64_t row) const {
    int64_t outer = inner.divide(row), column = row - outer * inner.value;
    return {outer * outer_stride + column * inner_stride, outer * length * int64_t(inner.value) + column};
  }
};

}  // namespace gpuprims::sort
