// The weight of a product, as products.py defines it.
#pragma once

#include <gpuprims/numeric.cuh>

namespace gpuprims {

struct WeighedProd {
  static constexpr int kZero = 1, kInfinite = 2, kNan = 4, kAnyKind = 7, kTwiceShift = 3, kCountMask = 63;
  static constexpr double kLimit = 1e200;

  struct State {
    double ordinary;
    int kinds;
  };

  __device__ static State identity() { return {1, 0}; }

  // No item is wider than float, whose tests are quick on every GPU.
  __device__ static State lift(float item) {
    int kind = item == 0 ? kZero : isinf(item) ? kInfinite : isnan(item) ? kNan : 0;
    return {kind ? copysignf(1, item) : item, kind};
  }

  __device__ static State combine(State one, State other) {
    double both = one.ordinary * other.ordinary;  // NaN if one overflowed and the other underflowed
    return {isnan(both) ? 0 : both, one.kinds | other.kinds | (one.kinds & other.kinds & kAnyKind) << kTwiceShift};
  }

  __device__ static State with_initial(State state, double initial) { return combine(lift(initial), state); }

  __device__ static double result(State state) {
    int kinds = state.kinds & kAnyKind;
    return kinds ? copysign(double(kinds == kZero       ? 0
                                   : kinds == kInfinite ? INFINITY
                                                        : NAN),
                            state.ordinary)
                 : state.ordinary;
  }

  __device__ static double second_result(State state) {
    double bounded = copysign(clamp(fabs(state.ordinary), 1 / kLimit, kLimit), state.ordinary);
    return __longlong_as_double((__double_as_longlong(bounded) & ~int64_t(kCountMask)) | state.kinds);
  }

  __device__ static double product_of_others(double weight, float item) {
    int64_t bits = __double_as_longlong(weight);
    State own = lift(item);
    int counts = bits & kCountMask;
    return result({__longlong_as_double(bits - counts) / own.ordinary, (counts & ~own.kinds) | counts >> kTwiceShift});
  }
};

}  // namespace gpuprims
