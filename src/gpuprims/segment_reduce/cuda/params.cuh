// What the segmented reductions share: their types, their parameters, and the epilogue that writes a segment's results.
//
// A thread works on a vector of kWidth neighbouring columns. Every operator must commute.
#pragma once

#include <gpuprims/memory.cuh>
#include <gpuprims/numeric.cuh>
#include <gpuprims/offsets.cuh>

namespace gpuprims::segment_reduce {

// Applies an operator to each column of a vector.
template <class Operator, int kWidth>
struct Columnwise {
  using State = Vector<typename Operator::State, kWidth>;

  __device__ static State identity() {
    State state;
#pragma unroll
    for (int i = 0; i < kWidth; i++) state[i] = Operator::identity();
    return state;
  }

  template <class Other>
  __device__ static State combine(State earlier, const Other& later) {
#pragma unroll
    for (int i = 0; i < kWidth; i++) earlier[i] = Operator::combine(earlier[i], later[i]);
    return earlier;
  }
};

// What is written for a segment, given its final state.
enum class Epilogue {
  kValue,        // result(state)
  kMean,         // that over the segment's length
  kPosition,     // state.position
  kValueAndAux,  // result(state) and aux(state)
};

template <class In_, class Out_, class Accumulator_, class Operator_, class WideOperator_, Epilogue kEpilogue_,
          int kWidth_>
struct ReduceConfig {
  using In = In_;
  using Out = Out_;
  using Accumulator = Accumulator_;
  using Operator = Operator_;
  using WideOperator = WideOperator_;  // for long serial runs: the same, except that float sums are in double
  static constexpr Epilogue kEpilogue = kEpilogue_;
  static constexpr int kWidth = kWidth_;

  using VectorOperator = Columnwise<Operator, kWidth>;
  using WideVectorOperator = Columnwise<WideOperator, kWidth>;
  using State = typename VectorOperator::State;

  __device__ static State lift(const Vector<In, kWidth>& items, int64_t row) {
    State state;
#pragma unroll
    for (int i = 0; i < kWidth; i++) {
      if constexpr (kEpilogue == Epilogue::kPosition) {
        state[i] = Operator::lift(convert<Accumulator>(items[i]), row);
      } else {
        state[i] = Operator::lift(convert<Accumulator>(items[i]));
      }
    }
    return state;
  }
};

__device__ inline void assert_indices(bool are_in_range) {
  assert(are_in_range && "indices must lie in [0, num_segments)");
}

struct ReduceShape {
  int64_t rows, columns, segments;  // of one outer row
  int64_t offsets_are_wide, checks_offsets, checks_indices;
};

template <class Config>
struct ReduceParams {
  using In = typename Config::In;
  using Out = typename Config::Out;
  using Accumulator = typename Config::Accumulator;
  static constexpr int kWidth = Config::kWidth;

  ReduceShape shape;
  Offsets offsets;
  const In* data;
  const int64_t* order;  // in which to read the rows, or null
  Out* output;
  Accumulator* aux_output;
  Accumulator initial;
  Accumulator empty;  // the mean of an empty segment

  ReduceParams(const ReduceShape& shape, const In* data, const void* offsets, const int64_t* order,
               TensorOrScalar initial, TensorOrScalar empty, VarArgs<2> outputs)
      : shape(shape),
        offsets{offsets, shape.segments + 1, shape.offsets_are_wide != 0, shape.rows},
        data(data),
        order(order),
        output(static_cast<Out*>(outputs.items[0].data)),
        aux_output(static_cast<Accumulator*>(outputs.items[outputs.count - 1].data)),
        initial(initial.as<Accumulator>()),
        empty(empty.as<Accumulator>()) {}

  __device__ int64_t source_row(int64_t row) const { return order ? __ldg(order + row) : row; }

  // Offsets that come from indices cover all the rows, unless an index is out of range.
  __device__ void check_indices() const {
    if (!shape.checks_indices || blockIdx.x != 0 || threadIdx.x != 0) return;
    assert_indices(offsets.raw(0) == 0 && offsets.raw(shape.segments) == shape.rows);
  }

  // Writes one vector of results, from item `at` of the output. Only a mean reads `length`.
  template <class Operator, class Length>
  __device__ void write(const Vector<typename Operator::State, kWidth>& state, Length length, int64_t at) const {
    Vector<Out, kWidth> results;
    Vector<Accumulator, kWidth> aux;
#pragma unroll
    for (int i = 0; i < kWidth; i++) {
      if constexpr (Config::kEpilogue == Epilogue::kPosition) {
        results[i] = Operator::is_empty(state[i]) ? -1 : source_row(state[i].position);
      } else if constexpr (Config::kEpilogue == Epilogue::kValueAndAux) {
        auto total = Operator::with_initial(state[i], initial);
        results[i] = convert<Out>(Operator::result(total)), aux[i] = Operator::aux(total);
      } else {
        auto total = Operator::result(Operator::combine(Operator::lift(initial), state[i]));
        using T = decltype(total);
        // One reciprocal serves all the columns where a 16-bit result hides its error.
        if (Config::kEpilogue == Epilogue::kMean)
          total = length <= 0 ? T(empty) : kIsNarrowFloat<Out> ? total * (1 / T(length)) : total / T(length);
        results[i] = convert<Out>(total);
      }
    }
    store_vector(output + at, results);
    if (Config::kEpilogue == Epilogue::kValueAndAux) store_vector(aux_output + at, aux);
  }
};

}  // namespace gpuprims::segment_reduce
