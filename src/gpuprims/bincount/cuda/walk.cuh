// Shares each row of the input among several blocks, which read it in vectors. Include it after PARAMETERS.
#pragma once

struct Shape {
  int64_t rows, items, bins, row_blocks;
  int64_t copy_bits;  // a block keeps 2^copy_bits interleaved copies of each counter
  int64_t shared_bytes;

  __device__ int64_t row() const { return blockIdx.x / unsigned(row_blocks); }
  __device__ int own_copy() const { return threadIdx.x & ((1 << copy_bits) - 1); }
  Grid grid(bool follows_clear) const { return {rows * row_blocks, kThreads, int(shared_bytes), follows_clear}; }

  // Negative values become huge.
  __device__ bool has_bin(Value value) const { return uint64_t(int64_t(value)) < uint64_t(bins); }
};

struct Unweighted {};

// Calls visit(value, weight) for this block's share of its row. Lanes of one warp may make different numbers of calls.
template <class Weight, class Visit>
__device__ void for_each_item(const Shape& shape, const Value* values, const Weight* weights, Visit visit) {
  constexpr bool kHasWeights = !std::is_same_v<Weight, Unweighted>;
  constexpr int kWidth = kVectorBytes / (sizeof(Value) > sizeof(Weight) ? sizeof(Value) : sizeof(Weight));
  values += shape.row() * shape.items;
  if (kHasWeights) weights += shape.row() * shape.items;
  int64_t thread = int64_t(blockIdx.x % unsigned(shape.row_blocks)) * kThreads + threadIdx.x;
  int64_t threads = shape.row_blocks * kThreads;

  // Vectors cover the part of the row where both arrays are aligned.
  int64_t head = min(int64_t(-(reinterpret_cast<uintptr_t>(values) / sizeof(Value)) % kWidth), shape.items);
  if (kHasWeights && !is_aligned(weights + head, kWidth * sizeof(Weight))) head = shape.items;
  int64_t vectors = (shape.items - head) / kWidth;
  for (int64_t first = thread; first < vectors; first += threads * kVectors) {
    Vector<Value, kWidth> value[kVectors];
    Vector<Weight, kWidth> weight[kVectors];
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
#pragma unroll 1
  for (int64_t loose = thread; loose < shape.items - vectors * kWidth; loose += threads) {
    int64_t at = loose < head ? loose : loose + vectors * kWidth;
    visit(values[at], kHasWeights ? weights[at] : Weight());
  }
}

__device__ inline void clear_shared(uint32_t* memory, const Shape& shape) {
  for (int i = threadIdx.x; i < int(shape.shared_bytes) / 4; i += kThreads) memory[i] = 0;
  __syncthreads();
}

// Calls visit(slot) for each copy of a counter, starting where the lanes of a warp fall in different banks.
template <class Visit>
__device__ void for_each_copy(const Shape& shape, int bin, Visit visit) {
  int bits = int(shape.copy_bits), copies = 1 << bits;
#pragma unroll 4
  for (int copy = 0; copy < copies; copy++) visit((bin << bits) + ((copy + (bin >> (5 - bits))) & (copies - 1)));
}
