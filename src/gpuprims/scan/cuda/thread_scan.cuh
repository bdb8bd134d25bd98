// How one thread scans consecutive items serially. Kernels reach an operator only through ThreadScan<Operator>.
//
// The default is SerialScan. An operator that needs more than its items, or has a cheaper serial form, specialises it.
#pragma once

#include <cassert>

#include "generated.cuh"
#include "operators.cuh"
#include "params.cuh"

namespace gpuprims::scan {

template <class Out>
struct Result {
  Out value;
  int64_t index;
};

template <class SerialOperator>
struct SerialScan {
  using Serial = SerialOperator;
  using State = typename Serial::State;

  static constexpr bool kHasIndices = false;  // a result has an index
  // A thread's results are clamped to that of all the items up to its last, which the next thread starts from.
  static constexpr bool kHasCeiling = false;
  static constexpr bool kMayRecompute = false;  // the type has is_unusable() and recompute()

  // Takes one item into `state`. It sets `was_cut` if the item itself acts as a head.
  template <class C>
  __device__ static Result<typename C::Out> advance(const ScanParams<C>&, State& state, bool& /*was_cut*/,
                                                    typename C::In item, typename C::Slope, typename C::Step) {
    using Out = typename C::Out;
    // `dtype=` casts first, and torch casts to 16 bits by way of float32.
    using Halfway = std::conditional_t<kIsNarrowFloat<Out> && !std::is_same_v<typename C::In, Out>, float, Out>;
    return accumulate<C>(state, convert<typename C::Accumulator>(convert<Out>(convert<Halfway>(item))));
  }

  // The state of a thread's items since its last head, as the scan across threads takes it.
  __device__ static State to_block_state(State own, bool /*has_head*/) { return own; }
  // The state that a thread's results start from.
  __device__ static State from_block_state(State before) { return before; }

  // Called for the last result of each line, at least.
  template <class C>
  __device__ static void check(const ScanParams<C>&, typename C::Out /*result*/) {}

 protected:
  template <class C>
  __device__ static Result<typename C::Out> accumulate(State& state, typename C::Accumulator item) {
    State earlier = state;
    state = Serial::combine(state, Serial::lift(item));
    return {convert<typename C::Out>(Serial::result(C::kExclusive ? earlier : state))};
  }
};

template <class Operator>
struct ThreadScan : SerialScan<Operator> {};

template <class Out>
struct ThreadScan<SumOfLengths<Out>> : SerialScan<SumOfLengths<Out>> {
  // A length is not cast to the result's type, which could hide that it is too large.
  template <class C>
  __device__ static Result<Out> advance(const ScanParams<C>&, int64_t& state, bool&, typename C::In item,
                                        typename C::Slope, typename C::Step) {
    return ThreadScan::template accumulate<C>(state, convert<int64_t>(item));
  }

  template <class C>
  __device__ static void check(const ScanParams<C>& params, Out result) {
    if (params.shape.checks_lengths) {
      assert(convert<int64_t>(result) >= 0 && "lengths must not be negative, and their total must fit the dtype");
    }
  }
};

template <class T, class Step, bool kIsMax>
struct ThreadScan<Extreme<T, Step, kIsMax>> : SerialScan<Extreme<T, Step, kIsMax>> {
  using Serial = Extreme<T, Step, kIsMax>;
  static constexpr bool kHasIndices = true;

  template <class C>
  __device__ static Result<typename C::Out> advance(const ScanParams<C>& params, typename Serial::State& state, bool&,
                                                    typename C::In item, typename C::Slope, Step step) {
    state = Serial::combine(state, {convert<T>(item), step});
    return {convert<typename C::Out>(state.value), C::template in_memory_order<int64_t>(state.step, params.length())};
  }
};

template <class Combine>
struct ThreadScan<WithoutIdentity<Combine>> : SerialScan<WithoutIdentity<Combine>> {
  using Serial = WithoutIdentity<Combine>;

  template <class C>
  __device__ static Result<typename C::Out> advance(const ScanParams<C>&, typename Serial::State& state, bool&,
                                                    typename C::In item, typename C::Slope, typename C::Step) {
    state = Serial::combine(state, Serial::lift(item));
    return {Serial::result(state)};
  }
};

// Within a thread a float32 sum is enough, once each result is raised to the highest before it.
struct NondecreasingLogSumExp {
  struct State {
    FastLogSumExp::State sum;
    float highest;  // of the results so far
  };

  __device__ static State identity() { return {FastLogSumExp::identity(), kLowest<float>}; }
  __device__ static FastLogSumExp::State lift(float item) { return FastLogSumExp::lift(item); }
  __device__ static float result(State state) { return state.highest; }

  __device__ static State combine(State earlier, FastLogSumExp::State item) {
    auto sum = FastLogSumExp::combine(earlier.sum, item);
    return {sum, max_or_nan(earlier.highest, FastLogSumExp::result(sum))};
  }
};

template <>
struct ThreadScan<MonotoneLogSumExp> : SerialScan<NondecreasingLogSumExp> {
  using Operator = MonotoneLogSumExp;
  static constexpr bool kHasCeiling = true;

  __device__ static Operator::State to_block_state(State own, bool /*has_head*/) {
    return {own.sum.peak, own.sum.others * Operator::weight_of(own.sum.peak)};
  }

  __device__ static State from_block_state(Operator::State before) {
    float others = float(before.others) * FastLogSumExp::reciprocal(Operator::weight_of(before.peak));
    return {{before.peak, others}, Operator::result(before)};
  }
};

// Runs a linear recurrence directly, which is cheaper than composing its maps.
template <class Map>
struct SerialRecurrence : SerialScan<Map> {
  using State = typename Map::State;
  static constexpr bool kMayRecompute = true;

  // A zero slope is a head: nothing earlier passes it.
  template <class C>
  __device__ static Result<typename C::Out> advance(const ScanParams<C>& params, State& state, bool& was_cut,
                                                    typename C::In item, typename C::Slope slope, typename C::Step) {
    using T = typename C::Accumulator;
    T a = C::kHasSlopes ? convert<T>(slope) : params.slope, b = convert<T>(item);
    // The adjoint applies each slope to the next step, where the recurrence applies it to its own.
    T sum = state.value + b;
    state = {a == 0 ? (C::kAdjoint ? T(0) : b) : C::kAdjoint ? a * sum : fma(a, state.value, b), state.slope * a};
    was_cut |= a == 0;
    return {convert<typename C::Out>(C::kAdjoint ? sum : state.value)};
  }

  // To find the map of a thread's items, `advance` starts from zero, which an infinite slope turns into NaN.
  __device__ static bool is_unusable(State map) { return !isfinite(map.slope); }

  // The map of `count` steps, by composition, from global memory.
  template <class C>
  __device__ static State recompute(const ScanParams<C>& params, int64_t outer, int64_t first_step, int count,
                                    int64_t column) {
    using T = typename C::Accumulator;
    State map = Map::identity();
#pragma unroll 1
    for (int i = 0; i < count; i++) {
      int64_t position = C::in_memory_order(first_step + i, params.length());
      T a = C::kHasSlopes ? convert<T>(*params.slope_at(outer, position, column)) : params.slope;
      T b = convert<T>(params.input[(outer * params.length() + position) * params.shape.inner + column]);
      map = Map::combine(C::kAdjoint ? Map::combine(map, Map::lift(1, b)) : map, Map::lift(a, C::kAdjoint ? T(0) : b));
    }
    return map;
  }
};

template <class T>
struct ThreadScan<Affine<T>> : SerialRecurrence<Affine<T>> {};

template <class T>
struct ThreadScan<AffineOrStep<T>> : SerialRecurrence<AffineOrStep<T>> {
  using State = typename AffineOrStep<T>::State;

  // After a head the map is a constant.
  __device__ static State to_block_state(State own, bool has_head) { return {own.value, has_head ? 0 : own.slope}; }
  __device__ static State from_block_state(State before) { return {AffineOrStep<T>::result(before), 1}; }
};

// The state before a head. Only recurrences have an initial state.
template <class C>
__device__ typename ThreadScan<typename C::Operator>::State initial_state(const ScanParams<C>& params, int64_t outer,
                                                                          int64_t column) {
  if constexpr (C::kHasInitial) {
    return {typename C::Accumulator(params.initial[outer * params.shape.inner + column]), 1};
  } else {
    return ThreadScan<typename C::Operator>::Serial::identity();
  }
}

}  // namespace gpuprims::scan
