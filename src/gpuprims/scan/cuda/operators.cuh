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

// The hardware's float32 functions are off by under 1e-6 here, which the sum's own rounding matches.
__device__ inline float quick_exp(float x) { return __expf(x); }
__device__ inline float quick_log(float x) { return __logf(x); }
__device__ inline double quick_exp(double x) { return exp(x); }
__device__ inline double quick_log(double x) { return log(x); }

// log(scale) + largest, kept apart so that no logarithm is taken until the result.
template <class T>
struct LogSumExp {
  struct State {
    T largest, scale;
  };

  __device__ static State identity() { return {kLowest<T>, 0}; }
  __device__ static State lift(T item) { return {item, 1}; }
  __device__ static T result(State state) { return state.largest + quick_log(state.scale); }

  __device__ static State combine(State earlier, State later) {
    T weight =
        earlier.largest == later.largest ? 1 : quick_exp(-fabs(earlier.largest - later.largest));  // inf - inf is NaN
    return earlier.largest >= later.largest ? State{earlier.largest, fma(later.scale, weight, earlier.scale)}
                                            : State{later.largest, fma(earlier.scale, weight, later.scale)};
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
