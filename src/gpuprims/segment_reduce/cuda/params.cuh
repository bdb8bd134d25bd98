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

// The columns of a vector that is no run of them. Neighbouring threads then load neighbouring items.
template <int kWidth>
struct Interleaved {
  uint32_t step = 1, last = kWidth - 1;  // a last column that would lie past the row repeats the one before it

  __device__ uint32_t operator[](int i) const { return i < kWidth - 1 ? i * step : last; }
};

template <int kWidth>
struct VectorPlace {
  int64_t outer, column;
  Interleaved<kWidth> columns;  // counted from `column`
};

// What is written for a segment, given its final state.
enum class Epilogue {
  kValue,        // result(state)
  kMean,         // that over the segment's length
  kPosition,     // state.position
  kValueAndAux,  // result(state) and aux(state)
};

template <class In_, class Out_, class Accumulator_, class Operator_, class WideOperator_, Epilogue kEpilogue_,
          int kWidth_, bool kIsRagged_ = false>
struct ReduceConfig {
  using In = In_;
  using Out = Out_;
  using Accumulator = Accumulator_;
  using Operator = Operator_;
  using WideOperator = WideOperator_;  // for long serial runs: the same, except that float sums are in double
  static constexpr Epilogue kEpilogue = kEpilogue_;
  static constexpr int kWidth = kWidth_;
  // Rows are not whole vectors, so these move item by item, and their columns are Interleaved.
  static constexpr bool kIsRagged = kIsRagged_;

  using VectorOperator = Columnwise<Operator, kWidth>;
  using WideVectorOperator = Columnwise<WideOperator, kWidth>;
  using State = typename VectorOperator::State;

  template <class Item>
  __device__ static State lift(const Vector<Item, kWidth>& items, int64_t row) {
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

enum class Caching {
  kNormal,
  kStreaming,  // first to be evicted, so that it leaves the cache to what is read again
};

// store_vector to global memory. After a branch the compiler may split a plain store into its items, but not this one.
template <Caching kCaching, class T, int kCount>
__device__ void store_global(T* address, const Vector<T, kCount>& vector) {
  using Word = WordOf<alignof(Vector<T, kCount>)>;
#pragma unroll
  for (int i = 0; i < sizeof(vector) / sizeof(Word); i++) {
    Word word, *target = reinterpret_cast<Word*>(address) + i;
    memcpy(&word, reinterpret_cast<const char*>(&vector) + i * sizeof(Word), sizeof(Word));
    kCaching == Caching::kStreaming ? __stcs(target, word) : __stwb(target, word);
  }
}

__device__ inline void assert_indices(bool are_in_range) {
  assert(are_in_range && "indices must lie in [0, num_segments)");
}

__device__ inline void assert_gather(bool are_in_range) {
  assert(are_in_range && "gather must lie in [0, the size of data along axis)");
}

struct ReduceShape {
  int64_t rows, columns, segments;  // of one outer row; with a gather, `rows` counts its ids
  int64_t offsets_are_wide, order_is_wide, checks_offsets, checks_indices;
  int64_t fills;  // whether an empty segment gives `empty`, and not what it starts from
};

template <class Config>
struct ReduceParams {
  using Out = typename Config::Out;
  using Accumulator = typename Config::Accumulator;
  static constexpr int kWidth = Config::kWidth;
  static constexpr bool kGivesPositions = Config::kEpilogue == Epilogue::kPosition;

  ReduceShape shape;
  Offsets offsets;
  Offsets order;  // the item at each position; its data is null if they are the same
  Out* output;
  Accumulator* aux_output;
  const Out* initials;  // one for each result, or null
  Accumulator initial;
  Out empty;

  ReduceParams(const ReduceShape& shape, const void* offsets, const void* order, TensorOrScalar initial,
               TensorOrScalar empty, VarArgs<2> outputs)
      : shape(shape),
        offsets{offsets, shape.segments + 1, shape.offsets_are_wide != 0, shape.rows},
        order{order, shape.rows, shape.order_is_wide != 0, shape.rows},
        output(static_cast<Out*>(outputs.items[0].data)),
        aux_output(static_cast<Accumulator*>(outputs.items[outputs.count - 1].data)),
        initials(static_cast<const Out*>(initial.data)),
        initial(initial.as<Accumulator>()),
        empty(convert<Out>(empty.as<std::conditional_t<kGivesPositions, int64_t, Accumulator>>())) {}

  // Offsets that come from indices cover all the rows, unless an index is out of range.
  __device__ void check_indices() const {
    if (!shape.checks_indices || blockIdx.x != 0 || threadIdx.x != 0) return;
    assert_indices(offsets.raw(0) == 0 && offsets.raw(shape.segments) == shape.rows);
  }

  __host__ __device__ bool reads_lengths() const { return Config::kEpilogue == Epilogue::kMean || shape.fills; }

  // Writes one vector of results, from item `at` of the output. `length` matters only if it reads lengths.
  template <class Operator, Caching kCaching = Caching::kNormal, class Length>
  __device__ void write(const Vector<typename Operator::State, kWidth>& state, Length length, int64_t at,
                        Interleaved<kWidth> columns = {}) const {
    Vector<Accumulator, kWidth> starts;
#pragma unroll
    for (int i = 0; i < kWidth; i++) starts[i] = initial;
    if (!kGivesPositions && initials) {
#pragma unroll
      for (int i = 0; i < kWidth; i++) starts[i] = convert<Accumulator>(initials[at + columns[i]]);
    }
    Vector<Out, kWidth> results;
    Vector<Accumulator, kWidth> aux;
#pragma unroll
    for (int i = 0; i < kWidth; i++) {
      if constexpr (kGivesPositions) {
        int64_t position = state[i].position;
        results[i] = Operator::is_empty(state[i]) ? -1
                     : order.data                 ? order.raw(clamp(position, 0, shape.rows - 1))
                                                  : position;
      } else if constexpr (Config::kEpilogue == Epilogue::kValueAndAux) {
        // A tensor's initial value has a gradient, so unlike a number it counts among the ties of a max.
        auto total = initials ? Operator::combine(Operator::lift(starts[i]), state[i])
                              : Operator::with_initial(state[i], initial);
        results[i] = convert<Out>(Operator::result(total)), aux[i] = Operator::aux(total);
      } else {
        auto total = Operator::result(Operator::combine(Operator::lift(starts[i]), state[i]));
        using T = decltype(total);
        // One reciprocal serves all the columns where a 16-bit result hides its error.
        if (Config::kEpilogue == Epilogue::kMean && length > 0)
          total = kIsNarrowFloat<Out> ? total * (1 / T(length)) : total / T(length);
        results[i] = convert<Out>(total);
      }
      if (length <= 0 && shape.fills) results[i] = empty;
    }
    constexpr int kAtOnce = Config::kIsRagged ? 1 : kWidth;
#pragma unroll
    for (int i = 0; i < kWidth; i += kAtOnce) {
      store_global<kCaching>(output + at + columns[i], results.template part<kAtOnce>(i));
      if (Config::kEpilogue == Epilogue::kValueAndAux)
        store_global<kCaching>(aux_output + at + columns[i], aux.template part<kAtOnce>(i));
    }
  }
};

}  // namespace gpuprims::segment_reduce
