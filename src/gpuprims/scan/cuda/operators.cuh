// The operators that only scans have.
#pragma once

#include <gpuprims/operators.cuh>

namespace gpuprims {

// Sums lengths. A negative one, or a total past the limit, turns this and all later sums into -1.
template <class Out>
struct SumOfLengths : OfPlainValues<int64_t> {
  __device__ static State identity() { return 0; }
  __device__ static State combine(State earlier, State later) {
    State both = wrapping_add(earlier, later);
    return (earlier | later | both) < 0 || both > kHighest<Out> ? -1 : both;
  }
};

// A scan takes a logarithm for every item, so float32 takes the hardware's, which is as close as quick_exp.
template <class T>
struct RunningLogSumExp : LogSumExp<T> {
  __device__ static T result(typename LogSumExp<T>::State state) {
    return state.peak + (sizeof(T) == 4 ? __logf(state.sum) : log(state.sum));
  }
};

// The extreme value and its step. The last tie and the last NaN win.
template <class T, class Step, bool kIsMax>
struct Extreme {
  struct State {
    T value;
    Step step;
  };

  __device__ static State identity() { return {kIsMax ? kLowest<T> : kHighest<T>, -1}; }
  __device__ static T result(State state) { return state.value; }

  __device__ static State combine(State earlier, State later) {
    bool wins = (kIsMax ? later.value >= earlier.value : later.value <= earlier.value) || later.value != later.value;
    return wins && later.step >= 0 ? later : earlier;
  }
};

// The map h -> slope * h + value.
template <class T>
struct Affine {
  struct State {
    T value, slope;
  };

  __device__ static State identity() { return {0, 1}; }

  __device__ static State combine(State earlier, State later) {
    // A state of zero outlasts a slope that overflowed, and an infinite one a slope that underflowed.
    T value = fma(later.slope, earlier.value, later.value);
    if (isnan(value) && (earlier.value == 0 || later.slope == 0) && !isnan(later.slope)) {
      value = fma(copysign(T(1), later.slope), earlier.value, later.value);
    }
    return {value, earlier.slope * later.slope};
  }
};

}  // namespace gpuprims
