// What every scan kernel shares: its arguments, and how one item advances a state. Include it after PARAMETERS.
//
// The data is [outer, length, inner]. A row is one of the outer * length runs of inner items, and a step counts
// along the length in the order of the scan.
#pragma once

using Pass = SerialPass<Operator>;
using Serial = Pass::Serial;
using State = Serial::State;

constexpr bool kIsRecurrence = std::is_base_of_v<Affine<Accumulator>, Operator>;
constexpr bool kSumsLengths = std::is_same_v<Operator, SumOfLengths<Out>>;

struct Shape {
  int64_t outer;
  Divisor<uint64_t> length;
  int64_t inner;
  int64_t input_rows;  // one short of the output's when a scan of lengths appends its total
  int64_t offset_count, offsets_are_wide, checks_lengths;
  int64_t slope_strides[3];  // of a recurrence's `a`, each zero or that of a contiguous tensor
};

// Counts from the end in a reversed scan.
template <class T>
__host__ __device__ T in_memory_order(T i, std::common_type_t<T> count) {
  return kReverse ? count - 1 - i : i;
}

struct Result {
  Out value;
  int64_t index;
};

struct Job {
  Shape shape;
  const In* input;
  Offsets offsets;
  const Slope* slopes;  // without kHasSlopes, `slope` stands for them all
  Accumulator slope;
  const Initial* initial;  // [outer, inner]
  Out* output;
  int64_t* indices;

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

  // The state before a head. Only recurrences have an initial state, and they have no segments.
  template <class Of = Serial>
  __device__ State start(int64_t outer, int64_t column) const {
    if constexpr (kHasInitial) {
      return typename Of::State{Accumulator(initial[outer * shape.inner + column]), 1};
    } else {
      return Of::identity();
    }
  }

  // The map of `count` steps of a recurrence. `advance` finds it faster, but an infinite slope turns its start of zero
  // into NaN.
  template <class Of = Serial>
  __device__ State compose(int64_t outer, int64_t first_step, int count, int64_t column) const {
    auto map = Of::identity();
#pragma unroll 1
    for (int i = 0; i < count; i++) {
      int64_t position = in_memory_order(first_step + i, length());
      Accumulator a = kHasSlopes ? convert<Accumulator>(*slope_at(outer, position, column)) : slope;
      Accumulator b = convert<Accumulator>(input[(outer * length() + position) * shape.inner + column]);
      map = Of::combine(kAdjoint ? Of::combine(map, Of::lift(1, b)) : map, Of::lift(a, kAdjoint ? 0 : b));
    }
    return map;
  }

  // A zero slope is a head: it sets `was_cut`, and nothing earlier passes it.
  template <class Of = Serial>
  __device__ Result advance(typename Of::State& state, bool& was_cut, In item, Slope own_slope, Step step) const {
    if constexpr (kIsRecurrence) {
      Accumulator a = kHasSlopes ? convert<Accumulator>(own_slope) : slope, b = convert<Accumulator>(item);
      // The adjoint applies each slope to the next step, where the recurrence applies it to its own.
      Accumulator sum = state.value + b;
      state = {a == 0 ? (kAdjoint ? 0 : b) : kAdjoint ? a * sum : fma(a, state.value, b), state.slope * a};
      was_cut |= a == 0;
      return {convert<Out>(kAdjoint ? sum : state.value)};
    } else if constexpr (kHasIndices) {
      state = Of::combine(state, {convert<Accumulator>(item), step});
      return {convert<Out>(state.value), in_memory_order<int64_t>(state.step, length())};
    } else {
      auto earlier = state;
      // `dtype=` casts first, and torch casts to 16 bits by way of float32.
      using Halfway = std::conditional_t<kIsNarrowFloat<Out> && !std::is_same_v<In, Out>, float, Out>;
      auto value =
          kSumsLengths ? convert<Accumulator>(item) : convert<Accumulator>(convert<Out>(convert<Halfway>(item)));
      state = Of::combine(state, Of::lift(value));
      return {convert<Out>(Of::result(kExclusive ? earlier : state))};
    }
  }

  // For a result that is stored.
  __device__ void check(const Result& result) const {
    if (kSumsLengths && shape.checks_lengths) {
      assert(convert<int64_t>(result.value) >= 0 && "lengths must not be negative, and their total must fit the dtype");
    }
  }
};

#define SCAN_ARGUMENTS \
  const In *input, const void *offsets, Term slopes, const Initial *initial, Out *output, int64_t *indices

inline Job make_job(const Shape& shape, SCAN_ARGUMENTS) {
  Offsets boundaries{offsets, shape.offset_count, shape.offsets_are_wide != 0, int64_t(shape.length.value)};
  return {shape,   input,  boundaries, static_cast<const Slope*>(slopes.data), slopes.as<Accumulator>(),
          initial, output, indices};
}
