// A block's privatised histogram in shared memory, whose bins are the fixed-point accumulators of accumulator.cuh.
//
// It is replicated up to 32 times. The replicas are interleaved, and each lane adds to one of them, so with 32 no
// distribution of values causes a bank conflict. The 32-bit words are laid out as [limb][bin][replica], and a scaled
// sum's scales follow them.
#pragma once

#include <gpuprims/numeric.cuh>

#include "accumulator.cuh"

namespace gpuprims::bincount {

struct HistogramShape {
  int64_t window;        // the most bins that a block holds
  int64_t replica_bits;  // there are 2^replica_bits replicas
  int64_t bin_stride;    // in bytes; the host passes it so that addressing a bin stays one multiply-add
  int64_t limb_stride;   // in words: a multiple of 4, with room for one more bin that takes out-of-range values
};

template <class Sum, int kThreads>
struct SharedHistogram {
  static constexpr bool kIsCount = Sum::kIsCount, kIsScaled = Sum::kIsScaled;
  static constexpr int kLimbs = Sum::kLimbs;

  uint32_t *words, *scales;
  uint32_t bins, replica_bits, limb_stride, bin_stride;
  char* own_replica;

  static int bytes(const HistogramShape& shape) {
    return int(sizeof(uint32_t) * (kLimbs * shape.limb_stride + kIsScaled * ceil_div(shape.window, 4) * 4));
  }

  __device__ SharedHistogram(uint32_t* shared, const HistogramShape& shape, uint32_t bins)
      : words(shared),
        scales(shared + kLimbs * shape.limb_stride),
        bins(bins),
        replica_bits(shape.replica_bits),
        limb_stride(shape.limb_stride),
        bin_stride(shape.bin_stride),
        own_replica(reinterpret_cast<char*>(words + (threadIdx.x & ((1 << replica_bits) - 1)))) {}

  // Calls __syncthreads() once, so all threads must call it.
  __device__ void clear() const {
    for (uint32_t i = 4 * threadIdx.x; i < limb_stride; i += 4 * kThreads) {
#pragma unroll
      for (int limb = 0; limb < kLimbs; limb++) {
        *reinterpret_cast<uint4*>(words + limb * limb_stride + i) = {bias(limb), bias(limb), bias(limb), bias(limb)};
      }
      if (kIsScaled && i < bins) *reinterpret_cast<uint4*>(scales + i) = {};
    }
    __syncthreads();
  }

  // Ignores a bin that is out of range.
  template <class Weight>
  __device__ void raise_scale(uint32_t bin, Weight weight) const {
    uint32_t exponent = exponent_of(convert<double>(weight));
    if (bin < bins && *static_cast<volatile uint32_t*>(scales + bin) < exponent) atomicMax(scales + bin, exponent);
  }

  // Ignores a bin that is out of range. With kSkipsRangeCheck, the window must have room for every such bin.
  // Returns false for a weight that an exact sum cannot hold, which is never a float32 or an integer.
  template <bool kSkipsRangeCheck, class Weight>
  __device__ bool add(uint32_t bin, Weight raw_weight) const {
    constexpr bool kIsWide = sizeof(Weight) > 2 && !std::is_same_v<Weight, float>;
    auto word = reinterpret_cast<uint32_t*>(own_replica + (kSkipsRangeCheck ? bin : min(bin, bins)) * bin_stride);
    if constexpr (kIsCount) {
      atomicAdd(word, 1);  // the hardware merges lanes that meet in the extra bin, which is cheaper than a branch
    } else if (bin < bins) {
      auto weight = convert<std::conditional_t<kIsScaled || kIsWide, double, float>>(raw_weight);
      if (!isfinite(weight)) {
        atomicOr(word + (kLimbs - 1) * limb_stride, infinities_of(weight) << kInfinityShift);
      } else if constexpr (kIsScaled) {
        add_with_carry(word, to_fixed_point(weight, scales[bin]));
      } else if constexpr (kIsWide) {
        return add_exactly(word, weight);
      } else {
        // A float32 is its signed significand, shifted left by `position` bits.
        uint32_t magnitude = __float_as_uint(fabsf(weight)), position = max(magnitude >> 23, 1u) - 1;
        int32_t significand = magnitude - (position << 23);
        add_with_carry(word + position / 32 * limb_stride,
                       uint64_t(int64_t(signbit(weight) ? -significand : significand)) << position % 32);
      }
    }
    return true;
  }

  __device__ Sum sum_replicas(uint32_t bin) const {
    Sum sum{{}, 0, kIsScaled ? scales[bin] : 0};
    uint32_t replicas = 1 << replica_bits;
#pragma unroll(kIsCount ? 4 : 1)
    for (uint32_t i = 0; i < replicas; i++) {
      // Each lane starts with a replica that lies in a bank of its own.
      const uint32_t* word =
          words + (bin << replica_bits) + ((i + (bin >> (kBankBits - replica_bits))) & (replicas - 1));
#pragma unroll
      for (int limb = 0; limb < kLimbs; limb++) {
        uint32_t value = word[limb * limb_stride];
        uint32_t infinities = !kIsCount && limb == kLimbs - 1 ? value >> kInfinityShift : 0;
        sum.limbs[limb] += int64_t(value - (infinities << kInfinityShift)) - bias(limb);
        sum.infinities |= infinities;
      }
    }
    return sum;
  }

 private:
  static constexpr int kBankBits = 5;
  static_assert(1 << kBankBits == kWarpSize);

  // The top limb holds the InfinityFlags above its sum, which a block's 2^31 items cannot take past 2^24.
  static constexpr int kInfinityShift = 30;

  // Each limb starts in the middle of its range, so that a change of sign does not ripple through the limbs above.
  __device__ static constexpr uint32_t bias(int limb) {
    return kIsCount ? 0 : limb == kLimbs - 1 ? 1u << 25 : 1u << 31;
  }

  // The significand's last bit must be within the resolution, and its first within the range of float32.
  __device__ bool add_exactly(uint32_t* word, double weight) const {
    constexpr uint32_t kMaxPosition =
        std::numeric_limits<float>::max_exponent - 1 - kFractionBits - kSmallestFloatExponent;
    uint32_t exponent = exponent_of(weight),
             position = exponent - kExponentBias - kFractionBits - kSmallestFloatExponent;
    if (position > kMaxPosition) return weight == 0;
    int64_t significand = to_fixed_point(weight, exponent) >> kGuardBits;
    uint32_t shift = position % 32, low = uint32_t(significand) << shift;
    word += position / 32 * limb_stride;
    add_with_carry(word + limb_stride, (significand >> (32 - shift)) + (atomicAdd(word, low) + low < low));
    return true;
  }

  // Shared memory has native atomics for 32 bits only, so carries are propagated by hand. The top limb never carries.
  __device__ void add_with_carry(uint32_t* word, int64_t addend) const {
    uint32_t low = uint32_t(addend);
    int32_t rest = int32_t(addend >> 32) + (atomicAdd(word, low) + low < low);
#pragma unroll 1
    while (rest) {
      word += limb_stride;
      rest = (rest >> 31) + (atomicAdd(word, uint32_t(rest)) + uint32_t(rest) < uint32_t(rest));
    }
  }
};

}  // namespace gpuprims::bincount
