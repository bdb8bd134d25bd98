// Reads the items of a segmented reduction: rows of the data, perhaps gathered by id, and perhaps weighted.
//
// A position counts along the offsets. The gather and the weights are in that order too.
#pragma once

#include "params.cuh"

namespace gpuprims::segment_reduce {

// Rounds by itself. A fused multiply-add in some copies of an unrolled loop would make a sum depend on its place.
__device__ inline float multiply(float left, float right) { return __fmul_rn(left, right); }
__device__ inline double multiply(double left, double right) { return __dmul_rn(left, right); }

// What a max or a min compares: the product as the result would hold it, so that the gradient finds the same winners.
template <class Item, class Wide>
__device__ Wide rounded_product(Item item, Wide weight) {
  return convert<Wide>(convert<Item>(multiply(convert<Wide>(item), weight)));
}

template <int kWidth, bool kIsAligned, class T>
__device__ Vector<T, kWidth> load_columns(const T* address) {
  constexpr int kAtOnce = kIsAligned ? kWidth : 1;
  Vector<T, kWidth> vector;
#pragma unroll
  for (int i = 0; i < kWidth; i += kAtOnce) vector.put(i, load_vector<kAtOnce>(address + i));
  return vector;
}

// A pitch of 32 bits, in bytes, makes a row's address one multiplication.
template <class T, class Row>
__device__ const T* row_at(const T* first, Row row, uint32_t columns) {
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(first) +
                                    uint64_t(row) * uint32_t(columns * sizeof(T)));
}

struct ItemShape {
  int64_t data_rows;  // in one outer row
  int64_t gather_is_wide, checks_gather;
  int64_t heads;  // the weights of one item, each for an equal share of its columns
  Divisor<uint64_t> by_head_columns;
};

template <class Weight>
struct ItemIndex {
  ItemShape shape;
  Offsets gather;  // its data is null if each position is its own row
  const Weight* weights;

  ItemIndex(const ItemShape& shape, const void* gather, const Weight* weights)
      : shape(shape), gather{gather, 0, shape.gather_is_wide != 0, shape.data_rows - 1}, weights(weights) {}

  __device__ const Weight* weights_of(int64_t column) const { return weights + shape.by_head_columns.divide(column); }

  // Checks the ids at every `step`th position of a range.
  __device__ void check(int64_t position, int64_t end, int64_t step) const {
    if (!shape.checks_gather) return;
    bool are_in_range = true;
    for (; position < end; position += step) are_in_range &= uint64_t(gather.raw(position)) < uint64_t(shape.data_rows);
    assert_gather(are_in_range);
  }
};

enum class Weighting { kNone, kExact, kRounded };

// A source of items gives each thread a Column: a reader of its vector of columns, in one outer row.
template <class Config, Weighting kWeighting>
struct Items : ItemIndex<typename Config::Accumulator> {
  using In = typename Config::In;
  using Accumulator = typename Config::Accumulator;
  static constexpr int kWidth = Config::kWidth;

  const In* data;

  struct Column {
    const In* data;
    const Accumulator* weights;
    int64_t first_position;
    uint32_t pitch, heads;
    Interleaved<kWidth> columns;

    struct Loaded {
      Vector<In, kWidth> items;
      Accumulator weight;
    };

    template <bool kIsAligned, class Row>
    __device__ Loaded load(Row row, int position, int /*segment*/) const {
      Loaded loaded;
      if constexpr (Config::kIsRagged) {
#pragma unroll
        for (int i = 0; i < kWidth; i++) loaded.items[i] = *row_at(data + columns[i], row, pitch);
      } else {
        loaded.items = load_columns<kWidth, kIsAligned>(row_at(data, row, pitch));
      }
      if constexpr (kWeighting != Weighting::kNone) loaded.weight = __ldg(row_at(weights, uint32_t(position), heads));
      return loaded;
    }

    __device__ typename Config::State lift(const Loaded& loaded, int position) const {
      if constexpr (kWeighting == Weighting::kNone) {
        return Config::lift(loaded.items, first_position + position);
      } else {
        Vector<Accumulator, kWidth> products;
#pragma unroll
        for (int i = 0; i < kWidth; i++) {
          products[i] = kWeighting == Weighting::kRounded
                            ? rounded_product(loaded.items[i], loaded.weight)
                            : multiply(convert<Accumulator>(loaded.items[i]), loaded.weight);
        }
        return Config::lift(products, first_position + position);
      }
    }
  };

  __device__ bool has_aligned_vectors() const { return kWidth == 1 || is_aligned(data, kWidth * sizeof(In)); }

  // Its positions count from `first_position`, and so do its rows unless they are gathered.
  __device__ Column column(const ReduceShape& reduction, const VectorPlace<kWidth>& place, int64_t first_position,
                           int64_t /*first_segment*/) const {
    int64_t first_row = place.outer * this->shape.data_rows + (this->gather.data ? 0 : first_position);
    return {data + first_row * reduction.columns + place.column,
            this->weights_of(place.column) + first_position * this->shape.heads,
            first_position,
            uint32_t(reduction.columns),
            uint32_t(this->shape.heads),
            place.columns};
  }
};

}  // namespace gpuprims::segment_reduce
