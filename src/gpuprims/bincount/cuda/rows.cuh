// A vectorised grid-stride loop over a row. Several blocks read each row, and each one's items are its slice.
#pragma once

#include <gpuprims/memory.cuh>

namespace gpuprims::bincount {

struct RowShape {
  int64_t rows, items, bins, row_blocks;
};

// Calls visit(value, weight) for one block's slice of a row. Lanes of one warp may make different numbers of calls.
template <int kThreads, int kVectors, bool kHasWeights, class Value, class Weight, class Visit>
__device__ void for_each_item(const RowShape& shape, int64_t row, uint32_t slice, const Value* values,
                              const Weight* weights, Visit visit) {
  constexpr int kWidth = kVectorBytes / (sizeof(Value) > sizeof(Weight) ? sizeof(Value) : sizeof(Weight));
  values += row * shape.items;
  if (kHasWeights) weights += row * shape.items;
  int64_t thread = int64_t(slice) * kThreads + threadIdx.x;
  int64_t threads = shape.row_blocks * kThreads;

  // Vectors cover the part of the row where both arrays are aligned.
  int64_t head = min(int64_t(-(reinterpret_cast<uintptr_t>(values) / sizeof(Value)) % kWidth), shape.items);
  if (kHasWeights && !is_aligned(weights + head, kWidth * sizeof(Weight))) head = shape.items;
  int64_t vectors = (shape.items - head) / kWidth;
  for (int64_t first = thread; first < vectors; first += threads * kVectors) {
    Vector<Value, kWidth> value[kVectors];
    Vector<Weight, kWidth> weight[kVectors] = {};
#pragma unroll
    for (int i = 0; i < kVectors; i++) {
      int64_t at = head + min(first + i * threads, vectors - 1) * kWidth;
      value[i] = load_vector<kWidth>(values + at);
      if constexpr (kHasWeights) weight[i] = load_vector<kWidth>(weights + at);
    }
#pragma unroll
    for (int i = 0; i < kVectors; i++) {
      if (first + i * threads >= vectors) break;
#pragma unroll
      for (int j = 0; j < kWidth; j++) visit(value[i][j], weight[i][j]);
    }
  }

  // The items before and after the vectors are read one at a time.
#pragma unroll 1
  for (int64_t leftover = thread; leftover < shape.items - vectors * kWidth; leftover += threads) {
    int64_t at = leftover < head ? leftover : leftover + vectors * kWidth;
    visit(values[at], kHasWeights ? weights[at] : Weight());
  }
}

}  // namespace gpuprims::bincount
