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

// For 16-bit results, which cannot see the error of the hardware's logarithm or of a short series.
struct CoarseLogSumExp : LogSumExp<float> {
  __device__ static float result(State state) {
    float x = state.others;
    return state.peak + (x < 0x1p-8f ? fma(-0.5f * x, x, x) : __logf(1 + x));
  }
};

// A float32 logsumexp whose running results do not step down.
//
// exp(item - peak) would round differently for each grouping of the items. Here an item weighs exp(item - base), where
// the base is its nearest multiple of 64, so it depends on that item alone. Weights are rebased and summed in float64.
struct MonotoneLogSumExp {
  struct State {
    float peak;
    double others;  // the weights of the other items, at the peak's base
  };

  __device__ static State identity() { return {kLowest<float>, 0}; }
  __device__ static State lift(float item) { return {item, 0}; }

  __device__ static State combine(State earlier, State later) {
    bool rises = later.peak > earlier.peak || later.peak != later.peak;
    State high = rises ? later : earlier, low = rises ? earlier : later;
    float gap = base_of(high.peak) - base_of(low.peak);
    double scale = gap == 0 ? 1 : gap <= kBand ? kExpMinusBand : 0;
    return {high.peak, fma(scale, low.others + weight_of(low.peak), high.others)};
  }

  // Each operation here is monotone in the sum, the hardware's reciprocal and logarithm too.
  __device__ static float result(State state) {
    float own = weight_of(state.peak), others = float(state.others);
    if (others >= own) return fma(__log2f(own + others), kLn2, base_of(state.peak));
    // log1p(x) is 2 atanh(x / (2 + x)).
    float z = __fdividef(1, 1 + __fdividef(2 * own, others)), series = 0;
#pragma unroll
    for (int power = 13; power > 0; power -= 2) series = fma(series, z * z, 2.f / power);
    return fma(z, series, state.peak);
  }

 private:
  static constexpr float kBand = 64, kLn2 = 0.69314718f;
  static constexpr double kExpMinusBand = 1.603810890548638e-28;

  __device__ static float base_of(float item) {
    constexpr float kRounder = 0x1.8p23f * kBand;
    return item + kRounder - kRounder;
  }

  // The bounds keep it finite for infinite items, and for those so large that no weight shows in the result.
  __device__ static float weight_of(float item) { return quick_exp(fmin(fmax(item - base_of(item), -kBand), kBand)); }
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
//
// An infinite slope does not distribute over that sum. After one, the map is h -> inf * (slope * h + value) + tail:
// later slopes only change the signs, and later items only matter if they are infinite or NaN.
template <class T>
struct Affine {
  struct State {
    T value, slope;
    float tail;  // 0 unless there was an infinite slope
  };

  __device__ static State identity() { return {0, 1, 0}; }
  __device__ static T result(State state) {
    return state.tail == 0 ? state.value : kHighest<T> * state.value + state.tail;
  }

  __device__ static State lift(T slope, T item) {
    return isinf(slope) ? State{0, copysign(T(1), slope), 1 + nonfinite_part(item)} : State{item, slope, 0};
  }

  __device__ static State combine(State earlier, State later) {
    if (earlier.tail != 0) {
      float sign = isnan(later.slope) ? NAN : signbit(later.slope) ? -1 : 1;
      float tail = sign * earlier.tail + nonfinite_part(later.value) + nonfinite_part(later.tail);
      return {sign < 0 ? -earlier.value : earlier.value, sign < 0 ? -earlier.slope : earlier.slope, tail};
    }
    // A state of zero outlasts a slope that overflowed, and an infinite one a slope that underflowed.
    T value = fma(later.slope, earlier.value, later.value);
    if (isnan(value) && (earlier.value == 0 || later.slope == 0) && !isnan(later.slope)) {
      value = fma(copysign(T(1), later.slope), earlier.value, later.value);
    }
    return {value, earlier.slope * later.slope, later.tail};
  }

 private:
  template <class Real>
  __device__ static float nonfinite_part(Real x) {
    return isfinite(x) ? 0 : float(x);
  }
};

}  // namespace gpuprims
