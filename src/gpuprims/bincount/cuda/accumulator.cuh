// Fixed-point accumulators. Integer addition is associative, so a sum has the same bits in any order of addition.
//
// An accumulator is an integer of several 32-bit limbs, least significant first. There are three kinds:
//
//   count    one limb, for a bincount without weights;
//   exact    a Kulisch superaccumulator: ten limbs with a resolution of 2^-149, which hold any sum of float32 values,
//            and of float64 values whose magnitudes lie from 2^-97 to below 2^128;
//   scaled   three limbs, for weights that are pre-rounded as in reproducible summation. An earlier pass finds the
//            bin's scale, which is the largest exponent among its weights. Each weight is then truncated to a multiple
//            of 2^-55 of that power of two.
//
// Infinities and NaNs have no fixed-point value, so they set flags instead.
#pragma once

#include <cmath>
#include <gpuprims/launch.cuh>

namespace gpuprims::bincount {

enum class Kind { kCount, kExact, kScaled };

// The 64-bit type of CUDA's atomics. In global memory each limb has a whole one, so additions there need no carries.
using GlobalWord = unsigned long long;

// Of float64. A scaled sum keeps kGuardBits more bits below the last one of its largest weight.
constexpr int kFractionBits = 52, kExponentBias = 1023, kGuardBits = 3;
constexpr uint32_t kNonfiniteExponent = 0x7ff;
constexpr int kSmallestFloatExponent = -149;

enum InfinityFlags : uint32_t { kPositive = 1, kNegative = 2, kBoth = 3 };

template <class Real>
__device__ uint32_t infinities_of(Real nonfinite) {
  return isnan(nonfinite) ? kBoth : nonfinite > 0 ? kPositive : kNegative;
}

// The biased exponent. It is at least 1, so a scale of 0 marks a bin without weights.
__device__ inline uint32_t exponent_of(double weight) {
  return max(uint32_t(__double2hiint(weight)) >> 20 & kNonfiniteExponent, 1u);
}

__device__ inline int64_t to_fixed_point(double weight, uint32_t scale) {
  // Taking exponent - 1 from the field leaves the leading 1 of a normal number, and a subnormal as it is.
  uint32_t exponent = exponent_of(weight);
  int64_t significand = (__double_as_longlong(weight) & INT64_MAX) - (int64_t(exponent - 1) << kFractionBits);
  int64_t magnitude = significand << kGuardBits >> min(scale - exponent, 63u);
  return signbit(weight) ? -magnitude : magnitude;
}

// In registers, the limbs are in carry-save form: each is 64 bits wide, and carries are propagated only by `round`.
template <Kind kKind>
struct Accumulator {
  static constexpr bool kIsCount = kKind == Kind::kCount, kIsScaled = kKind == Kind::kScaled;
  static constexpr int kLimbs = kIsCount ? 1 : kIsScaled ? 3 : 10;

  // In global memory, accumulators are a structure of arrays, with a plane for each limb, the flags and the scale.
  static constexpr int kInfinityPlane = kLimbs, kScalePlane = kLimbs + 1;
  static constexpr int kPlanes = kIsCount ? 1 : kLimbs + 1 + kIsScaled;

  // What one bin takes. Counts need no scratch, since blocks add them straight to the output.
  static constexpr int kSharedBytes = (kLimbs + kIsScaled) * sizeof(uint32_t);
  static constexpr int kScratchBytes = kIsCount ? 0 : kPlanes * sizeof(GlobalWord);

  int64_t limbs[kLimbs];
  uint32_t infinities, scale;

  template <class Out>
  __device__ Out round() {
    if constexpr (kIsCount) {
      return limbs[0];
    } else {
      if (infinities) return infinities == kBoth ? NAN : infinities == kPositive ? INFINITY : -INFINITY;
      // Propagating the carries gives a canonical form, however the sum was divided among blocks and replicas.
#pragma unroll
      for (int i = 0; i + 1 < kLimbs; i++) limbs[i + 1] += (limbs[i] - int32_t(limbs[i])) >> 32;
      double integer = double(limbs[kLimbs - 1]);
#pragma unroll
      for (int i = kLimbs - 2; i >= 0; i--) integer = fma(integer, 0x1p32, double(int32_t(limbs[i])));
      int exponent = kIsScaled ? int(scale) - kExponentBias - kFractionBits - kGuardBits : kSmallestFloatExponent;
      return Out(scalbn(integer, exponent));
    }
  }
};

}  // namespace gpuprims::bincount
