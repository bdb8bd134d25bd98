// The CUDA forms of the shared associative operators, over an accumulator type T. An operator is a type with:
//
//   State                      what sums up a range of items
//   identity()                 the State of no items
//   lift(item)                 the State of one item
//   combine(earlier, later)    the State of two adjacent ranges
//   result(state)              the value that a State stands for
#pragma once

#include <gpuprims/numeric.cuh>

namespace gpuprims {

template <class T>
constexpr T kHighest = std::is_integral_v<T> ? std::numeric_limits<T>::max() : std::numeric_limits<T>::infinity();
template <class T>
constexpr T kLowest = std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -std::numeric_limits<T>::infinity();
template <class T>
constexpr T kLargestFinite = std::numeric_limits<T>::max();

// The base of an operator whose state is just its value.
template <class T>
struct OfPlainValues {
  using State = T;
  __device__ static State lift(T item) { return item; }
  __device__ static T result(State state) { return state; }
};

template <class T>
struct Sum : OfPlainValues<T> {
  __device__ static T identity() { return 0; }
  __device__ static T combine(T earlier, T later) { return wrapping_add(earlier, later); }
};

template <class T>
struct Max : OfPlainValues<T> {
  __device__ static T identity() { return kLowest<T>; }
  __device__ static T combine(T earlier, T later) { return later > earlier || later != later ? later : earlier; }
};

template <class T>
struct Min : OfPlainValues<T> {
  __device__ static T identity() { return kHighest<T>; }
  __device__ static T combine(T earlier, T later) { return later < earlier || later != later ? later : earlier; }
};

template <class T, bool = std::is_integral_v<T>>
struct Prod : OfPlainValues<T> {
  __device__ static T identity() { return 1; }
  __device__ static T combine(T earlier, T later) { return wrapping_multiply(earlier, later); }
};

// Zero times an infinite item is NaN, but zero absorbs a partial product that merely overflowed.
template <class T>
struct Prod<T, false> {
  struct State {
    T value;
    T poison;  // NaN if an item is inf or NaN, and otherwise zero
  };

  __device__ static State identity() { return {1, 0}; }
  __device__ static State lift(T item) { return {item, item * 0}; }
  __device__ static T result(State state) { return state.value; }

  __device__ static State combine(State earlier, State later) {
    State both{earlier.value * later.value, earlier.poison + later.poison};
    if (isnan(both.value) && both.poison == 0) both.value = earlier.value == 0 ? earlier.value : later.value;
    return both;
  }
};

// The hardware's float32 approximation. Where it matters its error is under 1e-6, as is that of a sum's own rounding.
__device__ inline float quick_exp(float x) {
  constexpr float kLog2E = 1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * kLog2E));
  return x;
}

__device__ inline double quick_exp(double x) { return exp(x); }

__device__ inline float max_or_nan(float one, float other) {
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(one) : "f"(one), "f"(other));
  return one;
}

__device__ inline double max_or_nan(double one, double other) { return Max<double>::combine(one, other); }

// An online logsumexp. The state stands for peak + log1p(others), so no logarithm is taken until the result. The peak's
// own 1 stays out of the sum, where it would round small items away.
template <class T>
struct LogSumExp {
  struct State {
    T peak, others;  // the sum of exp(item - peak) over the other items
  };

  __device__ static State identity() { return {kLowest<T>, 0}; }
  __device__ static State lift(T item) { return {item, 0}; }
  __device__ static T result(State state) { return state.peak + log1p(state.others); }

  __device__ static State combine(State earlier, State later) {
    T ratio = fmin(quick_exp(-fabs(earlier.peak - later.peak)), T(1));  // fmin drops the NaN of inf - inf
    T others = later.peak > earlier.peak ? fma(earlier.others + 1, ratio, later.others)
                                         : fma(later.others + 1, ratio, earlier.others);
    return {max_or_nan(earlier.peak, later.peak), others};
  }
};

}  // namespace gpuprims
