// The compile-time configuration and the run-time parameters that all three scan kernels take.
//
// The data is [outer, length, inner]. A line is `length` items that are scanned together, and a row is `inner` adjacent
// items. A step counts along a line in the order of the scan, and a head is the first item of a line or a segment.
#pragma once

#include <gpuprims/numeric.cuh>
#include <gpuprims/offsets.cuh>

#include "tuples.cuh"

namespace gpuprims::scan {

// A .cu file fills this in from its parameters. Templates call it C.
template <class In_, class Out_, class Slope_, class Initial_, class Accumulator_, class Step_, class Operator_,
          bool kExclusive_, bool kReverse_, bool kAdjoint_, bool kHasSlopes_, bool kHasInitial_>
struct ScanConfig {
  using In = In_;
  using Out = Out_;
  using Source = typename Layout<In>::Source;  // these two are pointers, or Arrays for Tuples
  using Target = typename Layout<Out>::Target;
  using Slope = Slope_;      // of a recurrence's `a`
  using Initial = Initial_;  // of a recurrence's initial state
  using Accumulator = Accumulator_;
  using Step = Step_;
  using Operator = Operator_;
  static constexpr bool kExclusive = kExclusive_, kReverse = kReverse_, kAdjoint = kAdjoint_;
  static constexpr bool kHasSlopes = kHasSlopes_, kHasInitial = kHasInitial_;

  // Counts from the end in a reversed scan.
  template <class T>
  __host__ __device__ static T in_memory_order(T i, std::common_type_t<T> count) {
    return kReverse ? count - 1 - i : i;
  }
};

struct Shape {
  int64_t outer;
  Divisor<uint64_t> length;
  int64_t inner;
  int64_t input_rows;  // one short of the output's when a scan of lengths appends its total
  int64_t offset_count, offsets_are_wide, checks_lengths;
  int64_t slope_strides[3];  // each zero or that of a contiguous tensor
};

template <class C>
struct ScanParams {
  using Slope = typename C::Slope;

  Shape shape;
  typename C::Source input;
  Offsets offsets;
  const Slope* slopes;  // without kHasSlopes, `slope` stands for them all
  typename C::Accumulator slope;
  const typename C::Initial* initial;  // [outer, inner]
  typename C::Target output;
  int64_t* indices;

  static ScanParams make(const Shape& shape, typename C::Source input, const void* offsets, TensorOrScalar slopes,
                         const typename C::Initial* initial, typename C::Target output, int64_t* indices) {
    Offsets boundaries{offsets, shape.offset_count, shape.offsets_are_wide != 0, int64_t(shape.length.value)};
    auto slope = slopes.as<typename C::Accumulator>();
    return {shape, input, boundaries, static_cast<const Slope*>(slopes.data), slope, initial, output, indices};
  }

  __host__ __device__ int64_t length() const { return shape.length.value; }
  __host__ __device__ int64_t rows() const { return shape.outer * length(); }

  __device__ bool slopes_are_dense() const {
    return shape.slope_strides[0] && shape.slope_strides[1] && shape.slope_strides[2];
  }

  __device__ const Slope* slope_at(int64_t outer, int64_t position, int64_t column) const {
    return slopes + outer * shape.slope_strides[0] + position * shape.slope_strides[1] +
           column * shape.slope_strides[2];
  }

  __device__ const Slope* slope_at(int64_t row, int64_t column) const {
    int64_t outer = shape.length.divide(row);
    return slope_at(outer, row - outer * length(), column);
  }
};

}  // namespace gpuprims::scan
