// Products of floats, and their aux result as products.py defines it.
//
// The state keeps the exponent apart from the fraction, so that no order of combination overflows. It counts zeros,
// inf and NaN by kind, and does not multiply by them.
#pragma once

#include <gpuprims/numeric.cuh>

namespace gpuprims::segment_reduce {

// The constants of products.py. A double cannot be a template argument, so the limit comes as its bits.
template <int kZero_, int kInfinite_, int kNan_, int kTwiceShift_, int64_t kLimitBits>
struct ProductEncoding {
  static constexpr int kZero = kZero_, kInfinite = kInfinite_, kNan = kNan_, kTwiceShift = kTwiceShift_;
  __device__ static double limit() { return __longlong_as_double(kLimitBits); }
};

template <class Item, class Encoding>
struct ScaledProd {
  using Float = std::conditional_t<sizeof(Item) == 8, double, float>;
  static constexpr int kZero = Encoding::kZero, kInfinite = Encoding::kInfinite, kNan = Encoding::kNan;
  static constexpr int kAnyKind = kZero | kInfinite | kNan, kTwiceShift = Encoding::kTwiceShift;
  static constexpr int kCountMask = kAnyKind | kAnyKind << kTwiceShift;
  static constexpr int kMaxExponent = 1 << 29;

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
            clamp(one.exponent + other.exponent + exponent, -kMaxExponent, kMaxExponent),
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

  __device__ static double aux(State state) {
    double size = clamp(fabs(ldexp(state.fraction, state.exponent)), 1 / Encoding::limit(), Encoding::limit());
    int64_t bits = __double_as_longlong(copysign(size, state.fraction));
    return __longlong_as_double((bits & ~int64_t(kCountMask)) | state.kinds);
  }

  __device__ static double product_of_others(double aux, float item) {
    int64_t bits = __double_as_longlong(aux);
    int counts = bits & kCountMask;
    if (counts == 0) return aux / item;  // most segments have no zero, inf or NaN
    State own = lift(item);
    return with_kinds(__longlong_as_double(bits - counts) / own.fraction,
                      (counts & ~own.kinds) | counts >> kTwiceShift);
  }
};

}  // namespace gpuprims::segment_reduce
