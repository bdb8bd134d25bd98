// The CUDA forms of the operators in scan/operators.py. thread_scan.cuh says how a thread applies each to its items.
#pragma once

#include <gpuprims/complex.cuh>
#include <gpuprims/operators.cuh>

namespace gpuprims {

template <class T>
struct Prod<Complex<T>, false> {
  struct State {
    Complex<T> value;
    T poison;  // NaN if an item is inf or NaN, and otherwise zero
  };

  __device__ static State identity() { return {1, 0}; }
  __device__ static State lift(Complex<T> item) { return {item, item.real * 0 + item.imag * 0}; }
  __device__ static Complex<T> result(State state) { return state.value; }

  __device__ static State combine(State earlier, State later) {
    T poison = earlier.poison + later.poison;
    bool absorbs = poison == 0 && (earlier.value == 0 || later.value == 0);  // a product that overflowed
    return {absorbs ? Complex<T>(0) : earlier.value * later.value, poison};
  }
};

}  // namespace gpuprims

namespace gpuprims::scan {

// Sums lengths. A negative one, or a total past the limit, turns this and all later sums into -1.
template <class Out>
struct SumOfLengths : OfPlainValues<int64_t> {
  __device__ static State identity() { return 0; }
  __device__ static State combine(State earlier, State later) {
    State both = wrapping_add(earlier, later);
    return (earlier | later | both) < 0 || both > kHighest<Out> ? -1 : both;
  }
};

// A scan takes a logarithm for every item, so 16-bit results use the hardware's approximate one.
struct FastLogSumExp : LogSumExp<float> {
  static constexpr float kLn2 = 0.69314718f;

  __device__ static float log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
  }

  __device__ static float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
  }

  // peak + 2 atanh(z), which is peak + log1p(x) for z = x / (2 + x).
  template <int kTerms>
  __device__ static float add_atanh_series(float peak, float z) {
    float series = 2.f / (2 * kTerms - 1);
#pragma unroll
    for (int power = 2 * kTerms - 3; power > 0; power -= 2) series = fma(series, z * z, 2.f / power);
    return fma(z, series, peak);
  }

  // The hardware's error is absolute, so a small logarithm takes the series.
  __device__ static float result(State state) {
    auto [peak, x] = state;
    return x < 0.25f ? add_atanh_series<4>(peak, x * reciprocal(2 + x)) : fma(log2(1 + x), kLn2, peak);
  }
};

// A float32 logsumexp whose running results never decrease.
//
// exp(item - peak) would round differently for each grouping of the threads. Here a peak weighs exp(peak - base), where
// the base is its nearest multiple of 64, so it depends on that peak alone. Weights are rebased and summed in float64.
// That makes the results between threads ascend, and each thread's own are clamped between those.
struct MonotoneLogSumExp {
  struct State {
    float peak;
    double others;  // the weights of the other items, at the peak's base
  };

  __device__ static State identity() { return {kLowest<float>, 0}; }

  __device__ static State combine(State earlier, State later) {
    bool rises = later.peak > earlier.peak;
    float high = max_or_nan(earlier.peak, later.peak), low = fmin(earlier.peak, later.peak);
    float gap = base_of(high) - base_of(low);
    double scale = gap == 0 ? 1 : gap <= kBaseSpacing ? kExpMinusSpacing : 0;
    return {high, fma(scale, (rises ? earlier : later).others + weight_of(low), (rises ? later : earlier).others)};
  }

  // Each operation here is monotone in the sum, and the two formulas meet at one value.
  __device__ static float result(State state) {
    using Fast = FastLogSumExp;
    float own = weight_of(state.peak), others = float(state.others), seam = state.peak + Fast::kLn2;
    if (others >= own) return max_or_nan(fma(Fast::log2(own + others), Fast::kLn2, base_of(state.peak)), seam);
    float z = Fast::reciprocal(fma(2 * own, Fast::reciprocal(others), 1.f));
    return fmin(Fast::add_atanh_series<7>(state.peak, z), seam);
  }

  // The bounds keep it finite for infinite peaks, and for those so large that no weight shows in the result.
  __device__ static float weight_of(float peak) {
    return quick_exp(fmin(fmax(peak - base_of(peak), -kBaseSpacing), kBaseSpacing));
  }

 private:
  static constexpr float kBaseSpacing = 64;
  static constexpr double kExpMinusSpacing = 1.603810890548638e-28;

  __device__ static float base_of(float peak) {
    constexpr float kRounder = 0x1.8p23f * kBaseSpacing;
    return peak + kRounder - kRounder;
  }
};

// The maximum or minimum, and its step. The last tie and the last NaN win.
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
  __device__ static T result(State map) { return map.value; }  // of h = 0

  // For slopes that are constant along a line. An infinite one then meets only states that are infinite or NaN, of
  // which it changes no more than the sign.
  __device__ static State lift(T slope, T item) { return {item, isinf(slope) ? copysign(T(1), slope) : slope}; }

  __device__ static State combine(State earlier, State later) {
    // A state of zero outlasts a slope that overflowed, and an infinite one a slope that underflowed.
    T value = fma(later.slope, earlier.value, later.value);
    if (isnan(value) && (earlier.value == 0 || later.slope == 0) && !isnan(later.slope)) {
      value = fma(copysign(T(1), later.slope), earlier.value, later.value);
    }
    return {value, earlier.slope * later.slope};
  }
};

template <class T>
struct Affine<Complex<T>> {
  struct State {
    Complex<T> value, slope;
  };

  __device__ static State identity() { return {0, 1}; }
  __device__ static Complex<T> result(State map) { return map.value; }

  // A slope that is itself infinite or NaN leaves no finite state, not even of zero.
  __device__ static State lift(Complex<T> slope, Complex<T> item) {
    return {isfinite(slope) ? item : Complex<T>(NAN, NAN), slope};
  }

  // A state of zero outlasts a slope that overflowed.
  __device__ static State combine(State earlier, State later) {
    return {earlier.value == 0 ? later.value : fma(later.slope, earlier.value, later.value),
            earlier.slope * later.slope};
  }
};

// The same for real slopes that vary, and may be infinite anywhere.
//
// An infinite slope does not distribute over a sum. A map that holds one is a step function, h -> ±inf * (h -
// threshold) + tail, where the tail sums the later items that are infinite or NaN. A step keeps its threshold as the
// value, and the rest in the sign and payload of a NaN slope, so that other maps stay as small and as cheap.
template <class T>
struct AffineOrStep : Affine<T> {
  using State = typename Affine<T>::State;

  __device__ static State lift(T slope, T item) {
    return isinf(slope) ? make_step(signbit(slope), 0, nonfinite_part(item)) : State{item, slope};
  }

  __device__ static T result(State map) {
    return is_step(map) ? with_sign_of(map.slope, -map.value) * kHighest<T> + tail_of(map) : map.value;
  }

  __device__ static State combine(State earlier, State later) {
    State both{fma(later.slope, earlier.value, later.value), earlier.slope * later.slope};
    return isnan(both.value) || isnan(both.slope) ? combine_nonfinite(earlier, later) : both;
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  static constexpr Bits kSign = Bits(1) << (8 * sizeof(T) - 1);
  // The look-back drops the lowest two bits. No arithmetic makes a NaN like these.
  static constexpr Bits kPlusInfinity = 4, kMinusInfinity = 8, kStep = ~kSign & ~Bits(31);

  __device__ static Bits bits_of(T x) { return bit_cast<Bits>(x); }
  __device__ static bool is_step(State map) { return (bits_of(map.slope) & ~kSign & ~Bits(15)) == kStep; }
  __device__ static T with_sign_of(T factor, T x) { return bits_of(factor) & kSign ? -x : x; }
  __device__ static T nonfinite_part(T x) { return isfinite(x) ? 0 : x; }

  __device__ static T tail_of(State step) {
    Bits bits = bits_of(step.slope);
    return (bits & kPlusInfinity ? kHighest<T> : 0) - (bits & kMinusInfinity ? kHighest<T> : 0);
  }

  __device__ static State make_step(bool is_negative, T threshold, T tail) {
    Bits bits = kStep | (is_negative ? kSign : 0) | (tail <= 0 ? 0 : kPlusInfinity) | (tail >= 0 ? 0 : kMinusInfinity);
    return {threshold, bit_cast<T>(bits)};
  }

  __device__ __noinline__ static State combine_nonfinite(State earlier, State later) {
    bool is_negative = (bits_of(earlier.slope) ^ bits_of(later.slope)) & kSign;
    if (is_step(earlier)) {
      T added = is_step(later)       ? nonfinite_part(with_sign_of(later.slope, -later.value)) + tail_of(later)
                : isnan(later.slope) ? later.slope
                                     : nonfinite_part(later.value);
      return make_step(is_negative, earlier.value, with_sign_of(later.slope, tail_of(earlier)) + added);
    }
    if (is_step(later)) {
      // Only an infinite item makes the threshold infinite, and not a slope near zero.
      T distance = later.value - earlier.value, threshold = distance / earlier.slope;
      if (isinf(threshold) && isfinite(distance)) threshold = copysign(kLargestFinite<T>, threshold);
      return make_step(is_negative, threshold, tail_of(later));
    }
    State both = Affine<T>::combine(earlier, later);
    if (earlier.slope == 0 && isinf(later.slope)) both.slope = with_sign_of(later.slope, earlier.slope);
    return both;
  }
};

}  // namespace gpuprims::scan
