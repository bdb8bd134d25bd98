// Products of floats, and their weight as products.py defines it.
//
// The exponent is kept apart, so no order of combination overflows; so are zeros, inf and NaN, by their kinds.
#pragma once

#include <gpuprims/numeric.cuh>

namespace gpuprims {

template <class Item>
struct ScaledProd {
  using Float = std::conditional_t<sizeof(Item) == 8, double, float>;
  static constexpr int kZero = 1, kInfinite = 2, kNan = 4, kAnyKind = 7, kTwiceShift = 3, kCountMask = 63;
  static constexpr int kMostExponent = 1 << 29;
  static constexpr double kLimit = 1e200;

  struct State {
    double fraction;  // within the range of float
    int exponent, kinds;
  };

  __device__ static State identity() { return {1, 0, 0}; }

  __device__ static State lift(Float item) {
    int kind = item == 0 ? kZero : isinf(item) ? kInfinite : isnan(item) ? kNan : 0;
    State state{kind ? copysign(Float(1), item) : item, 0, kind};
    if (sizeof(Float) == 8) state.fraction = frexp(state.fraction, &state.exponent);
    return state;
  }

  __device__ static State combine(State one, State other) {
    constexpr int kFractionBits = 20, kExponentMask = 0x7ff, kBias = 1023;  // of a double's high word
    double both = one.fraction * other.fraction;
    int high = __double2hiint(both), exponent = (high >> kFractionBits & kExponentMask) - kBias;
    return {__hiloint2double(high - exponent * (1 << kFractionBits), __double2loint(both)),
            clamp(one.exponent + other.exponent + exponent, -kMostExponent, kMostExponent),
            one.kinds | other.kinds | (one.kinds & other.kinds & kAnyKind) << kTwiceShift};
  }

  __device__ static State with_initial(State state, Float initial) { return combine(lift(initial), state); }

  __device__ static double with_kinds(double ordinary, int kinds) {
    kinds &= kAnyKind;
    return kinds ? copysign(double(kinds == kZero ? 0 : kinds == kInfinite ? INFINITY : NAN), ordinary) : ordinary;
  }

  __device__ static double result(State state) {
    return with_kinds(ldexp(state.fraction, state.exponent), state.kinds);
  }

  __device__ static double second_result(State state) {
    double size = clamp(fabs(ldexp(state.fraction, state.exponent)), 1 / kLimit, kLimit);
    int64_t bits = __double_as_longlong(copysign(size, state.fraction));
    return __longlong_as_double((bits & ~int64_t(kCountMask)) | state.kinds);
  }

  __device__ static double product_of_others(double weight, float item) {
    int64_t bits = __double_as_longlong(weight);
    State own = lift(item);
    int counts = bits & kCountMask;
    return with_kinds(__longlong_as_double(bits - counts) / own.fraction,
                      (counts & ~own.kinds) | counts >> kTwiceShift);
  }
};

}  // namespace gpuprims
