// How a segment's state becomes its results. Include it after PARAMETERS.
//
// Every operator commutes. The order of combination depends on the offsets alone, so each run gives the same bits.
#pragma once

#include <gpuprims/memory.cuh>
#include <gpuprims/offsets.cuh>
#include <gpuprims/segmented.cuh>

// An operator applied to each of a thread's kWidth columns.
template <class Of>
struct Columns {
  using State = Vector<typename Of::State, kWidth>;

  __device__ static State identity() {
    State state;
#pragma unroll
    for (int i = 0; i < kWidth; i++) state[i] = Of::identity();
    return state;
  }

  template <class Other>
  __device__ static State combine(State earlier, const Other& later) {
#pragma unroll
    for (int i = 0; i < kWidth; i++) earlier[i] = Of::combine(earlier[i], later[i]);
    return earlier;
  }
};

using Operator = Columns<Scalar>;
using Joined = Columns<JoinScalar>;  // the same, but wider for float sums
using State = Operator::State;

template <class Of = Scalar>
__device__ State lift(const Vector<In, kWidth>& items, int64_t row) {
  State state;
#pragma unroll
  for (int i = 0; i < kWidth; i++) {
    if constexpr (kGivesPositions) {
      state[i] = Of::lift(convert<Accumulator>(items[i]), row);
    } else {
      state[i] = Of::lift(convert<Accumulator>(items[i]));
    }
  }
  return state;
}

struct Shape {
  int64_t rows, columns, segments;
  int64_t offsets_are_wide, checks_offsets, checks_indices;
};

struct Job {
  Shape shape;
  Offsets offsets;
  const In* data;
  const int64_t* order;  // of the rows, if kGathers
  Out* output;
  Accumulator* second_output;
  Accumulator initial, empty;

  Job(const Shape& shape, const In* data, const void* offsets, const int64_t* order, Term initial, Term empty,
      Terms<2> outputs)
      : shape(shape),
        offsets{offsets, shape.segments + 1, shape.offsets_are_wide != 0, shape.rows},
        data(data),
        order(order),
        output(static_cast<Out*>(outputs.items[0].data)),
        second_output(static_cast<Accumulator*>(outputs.items[outputs.count - 1].data)),
        initial(initial.as<Accumulator>()),
        empty(empty.as<Accumulator>()) {}

  __device__ int64_t source_row(int64_t row) const { return kGathers ? __ldg(order + row) : row; }

  // Offsets that come from indices cover all the rows, unless an index is in no segment.
  __device__ void check_indices() const {
    if (!shape.checks_indices || blockIdx.x != 0 || threadIdx.x != 0) return;
    assert(offsets.raw(0) == 0 && offsets.raw(shape.segments) == shape.rows && "indices must lie in [0, num_segments)");
  }

  // Only a mean reads `length`.
  template <class Of, class Length>
  __device__ void finish(const Vector<typename Of::State, kWidth>& state, Length length, int64_t place) const {
    Vector<Out, kWidth> results;
    Vector<Accumulator, kWidth> seconds;
#pragma unroll
    for (int i = 0; i < kWidth; i++) {
      if constexpr (kGivesPositions) {
        results[i] = Of::is_empty(state[i]) ? -1 : source_row(state[i].position);
      } else if constexpr (kGivesTwo) {
        auto total = Of::with_initial(state[i], initial);
        results[i] = convert<Out>(Of::result(total)), seconds[i] = Of::second_result(total);
      } else {
        auto total = Of::result(Of::combine(Of::lift(initial), state[i]));
        using T = decltype(total);
        // A 16-bit result hides the error of one reciprocal for all the columns.
        if (kAverages)
          total = length <= 0 ? T(empty) : kIsNarrowFloat<Out> ? total * (1 / T(length)) : total / T(length);
        results[i] = convert<Out>(total);
      }
    }
    store_vector(output + place, results);
    if (kGivesTwo) store_vector(second_output + place, seconds);
  }
};
