// The CUDA forms of the operators that only segment reductions have. Those with an aux result also give aux(state),
// and with_initial(state, initial), since `initial` is not always one more item.
#pragma once

#include <gpuprims/operators.cuh>

#include "products.cuh"

namespace gpuprims::segment_reduce {

// Whether `item` is strictly better than `other` for a max or a min. NaN beats everything but NaN.
template <bool kIsMax, class T>
__device__ bool beats(T item, T other) {
  return !(kIsMax ? item <= other : item >= other) && other == other;
}

// The first of several ties wins.
template <class T, class Position, bool kIsMax>
struct ArgExtreme {
  struct State {
    T value;
    Position position;
  };

  __device__ static State identity() { return {kIsMax ? kLowest<T> : kHighest<T>, kHighest<Position>}; }
  __device__ static bool is_empty(State state) { return state.position == kHighest<Position>; }
  __device__ static State lift(T item, int64_t position) { return {item, Position(position)}; }

  __device__ static State combine(State one, State other) {
    bool takes_other =
        other.position < one.position ? !beats<kIsMax>(one.value, other.value) : beats<kIsMax>(other.value, one.value);
    return {takes_other ? other.value : one.value, takes_other ? other.position : one.position};
  }
};

template <class T, class Count, bool kIsMax>
struct ExtremeWithTies {
  struct State {
    T value;
    Count ties;
  };

  __device__ static State identity() { return {kIsMax ? kLowest<T> : kHighest<T>, 0}; }
  __device__ static State lift(T item) { return {item, 1}; }
  __device__ static State with_initial(State state, T initial) { return combine({initial, 0}, state); }
  __device__ static T result(State state) { return state.value; }
  __device__ static T aux(State state) { return T(state.ties); }

  __device__ static State combine(State one, State other) {
    bool loses = beats<kIsMax>(other.value, one.value), wins = beats<kIsMax>(one.value, other.value);
    return {loses ? other.value : one.value, (loses ? 0 : one.ties) + (wins ? 0 : other.ties)};
  }
};

// The aux result is the sum of exp(item - result), for the result as it is rounded to Out.
template <class T, class Out>
struct LogSumExpWithAux : LogSumExp<T> {
  using State = typename LogSumExp<T>::State;
  __device__ static State with_initial(State state, T initial) { return LogSumExp<T>::combine({initial, 0}, state); }

  __device__ static T aux(State state) {
    T rounded = convert<T>(convert<Out>(LogSumExp<T>::result(state)));
    return (1 + state.others) * (state.peak == rounded ? 1 : exp(state.peak - rounded));
  }
};

template <class T>
struct SoftmaxStatistics : LogSumExp<T> {
  using State = typename LogSumExp<T>::State;
  __device__ static State with_initial(State state, T) { return state; }
  __device__ static T result(State state) { return state.peak; }
  // An infinite peak makes the whole segment NaN, as in torch.softmax.
  __device__ static T aux(State state) { return 1 + state.others + (state.peak - state.peak); }
};

}  // namespace gpuprims::segment_reduce
