// A block's table of bins in shared memory. Everything in it is an integer, so the order of addition cannot matter.
//
// A count is one word. A sum of weights is a number of kLimbs words, in one of two kinds:
//
//   exact    ten words in units of 2^-149, which hold any sum of float32 values;
//   scaled   three words, in units of 2^-55 of the power of two of the bin's own largest weight, which an earlier
//            pass finds. Each weight loses less than one unit.
//
// Each word starts at the middle of its range, so a sum that changes sign does not ripple through all the words above.
// Lanes share up to 32 interleaved copies of the words; with 32, no distribution causes a bank conflict.
#pragma once

#include <gpuprims/block.cuh>

constexpr bool kIsCount = kLimbs == 1, kIsScaled = kLimbs == 3;
using Total = unsigned long long;

// In global memory, a sum is a plane for each limb, one for Infinities, and one for the scale if it has one.
constexpr int kInfinityPlane = kLimbs, kScalePlane = kLimbs + 1, kPlanes = kIsCount ? 1 : kLimbs + 1 + kIsScaled;

constexpr int kFractionBits = 52, kGuardBits = 3, kExponentBias = 1023, kSmallestFloatExponent = -149;
constexpr uint32_t kNonfinite = 0x7ff;

// The top word holds these above its sum, which a block's 2^31 items cannot take past 2^24.
enum Infinities : uint32_t { kPositive = 1, kNegative = 2, kBoth = 3 };
constexpr int kInfinityShift = 30;

__device__ constexpr uint32_t zero_of(int limb) { return kIsCount ? 0 : limb == kLimbs - 1 ? 1u << 25 : 1u << 31; }

__device__ inline uint32_t exponent_of(double weight) {
  return max(uint32_t(__double2hiint(weight)) >> 20 & kNonfinite, 1u);
}

__device__ inline int64_t units_of(double weight, uint32_t scale) {
  // Taking exponent - 1 from the field leaves the leading 1 of a normal number, and a subnormal as it is.
  uint32_t exponent = exponent_of(weight);
  int64_t significand = (__double_as_longlong(weight) & INT64_MAX) - (int64_t(exponent - 1) << kFractionBits);
  int64_t units = significand << kGuardBits >> min(scale - exponent, 63u);
  return signbit(weight) ? -units : units;
}

template <class Real>
__device__ uint32_t infinities_of(Real nonfinite) {
  return isnan(nonfinite) ? kBoth : nonfinite > 0 ? kPositive : kNegative;
}

struct Sum {
  int64_t limbs[kLimbs];
  uint32_t infinities, scale;

  __device__ Out result() {
    if constexpr (kIsCount) {
      return limbs[0];
    } else {
      if (infinities) return infinities == kBoth ? NAN : infinities == kPositive ? INFINITY : -INFINITY;
      // Carrying leaves the one form that the value has, however it was shared among blocks and copies.
#pragma unroll
      for (int i = 0; i + 1 < kLimbs; i++) limbs[i + 1] += (limbs[i] - int32_t(limbs[i])) >> 32;
      double units = double(limbs[kLimbs - 1]);
#pragma unroll
      for (int i = kLimbs - 2; i >= 0; i--) units = fma(units, 0x1p32, double(int32_t(limbs[i])));
      return Out(
          scalbn(units, kIsScaled ? int(scale) - kExponentBias - kFractionBits - kGuardBits : kSmallestFloatExponent));
    }
  }
};

struct TableShape {
  int64_t window;     // the most bins
  int64_t copy_bits;  // there are 2^copy_bits copies
  int64_t bin_bytes;  // from one bin to the next: given, so that it stays a multiplication
  int64_t pitch;      // words from one limb to the next: a multiple of 4, with room for a spare bin

  int bytes() const { return int(4 * (kLimbs * pitch + kIsScaled * ceil_div(window, 4) * 4)); }
};

struct Table {
  uint32_t *words, *scales;
  uint32_t bins, copy_bits, pitch, bin_bytes;
  char* own_words;  // this lane's copy

  __device__ Table(uint32_t* shared, const TableShape& shape, uint32_t bins)
      : words(shared),
        scales(shared + kLimbs * shape.pitch),
        bins(bins),
        copy_bits(shape.copy_bits),
        pitch(shape.pitch),
        bin_bytes(shape.bin_bytes),
        own_words(reinterpret_cast<char*>(words + (threadIdx.x & ((1 << copy_bits) - 1)))) {}

  __device__ void clear() const {
    for (uint32_t i = 4 * threadIdx.x; i < pitch; i += 4 * kThreads) {
#pragma unroll
      for (int limb = 0; limb < kLimbs; limb++) {
        *reinterpret_cast<uint4*>(words + limb * pitch + i) = {zero_of(limb), zero_of(limb), zero_of(limb),
                                                               zero_of(limb)};
      }
      if (kIsScaled && i < bins) *reinterpret_cast<uint4*>(scales + i) = {};
    }
    __syncthreads();
  }

  // Here and in `add`, any bin past the last is ignored. With kHasRoom, the table reaches every bin that comes.
  __device__ void raise_scale(uint32_t bin, Weight weight) const {
    uint32_t exponent = exponent_of(convert<double>(weight));
    if (bin < bins && *static_cast<volatile uint32_t*>(scales + bin) < exponent) atomicMax(scales + bin, exponent);
  }

  template <bool kHasRoom = false>
  __device__ void add(uint32_t bin, Weight raw_weight) const {
    auto word = reinterpret_cast<uint32_t*>(own_words + (kHasRoom ? bin : min(bin, bins)) * bin_bytes);
    if constexpr (kIsCount) {
      atomicAdd(word, 1);  // lanes that meet in the spare bin merge, which is cheaper than a branch
    } else if (bin < bins) {
      auto weight = convert<std::conditional_t<kIsScaled, double, float>>(raw_weight);
      if (!isfinite(weight)) {
        atomicOr(word + (kLimbs - 1) * pitch, infinities_of(weight) << kInfinityShift);
      } else if constexpr (kIsScaled) {
        add_units(word, units_of(weight, scales[bin]));
      } else {
        uint32_t magnitude = __float_as_uint(fabsf(weight)), position = max(magnitude >> 23, 1u) - 1;
        int32_t significand = magnitude - (position << 23);
        add_units(word + position / 32 * pitch, uint64_t(int64_t(signbit(weight) ? -significand : significand))
                                                    << position % 32);
      }
    }
  }

  __device__ Sum sum(uint32_t bin) const {
    Sum sum{{}, 0, kIsScaled ? scales[bin] : 0};
    uint32_t copies = 1 << copy_bits;
#pragma unroll(kIsCount ? 4 : 1)
    for (uint32_t copy = 0; copy < copies; copy++) {
      // Each lane starts with the copy that lies in a bank of its own.
      const uint32_t* word = words + (bin << copy_bits) + ((copy + (bin >> (5 - copy_bits))) & (copies - 1));
#pragma unroll
      for (int limb = 0; limb < kLimbs; limb++) {
        uint32_t value = word[limb * pitch], infinities = !kIsCount && limb == kLimbs - 1 ? value >> kInfinityShift : 0;
        sum.limbs[limb] += int64_t(value - (infinities << kInfinityShift)) - zero_of(limb);
        sum.infinities |= infinities;
      }
    }
    return sum;
  }

 private:
  // Shared memory has native atomics for 32 bits only, so carries go by hand. The top word never carries.
  __device__ void add_units(uint32_t* word, int64_t units) const {
    uint32_t low = uint32_t(units);
    int32_t rest = int32_t(units >> 32) + (atomicAdd(word, low) + low < low);
#pragma unroll 1
    while (rest) {
      word += pitch;
      rest = (rest >> 31) + (atomicAdd(word, uint32_t(rest)) + uint32_t(rest) < uint32_t(rest));
    }
  }
};
