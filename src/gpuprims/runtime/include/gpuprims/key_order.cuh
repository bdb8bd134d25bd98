// Maps the bits of any dtype to an unsigned key that ascends in torch's order, as a radix sort's bit twiddling does.
#pragma once

#include <gpuprims/launch.cuh>

namespace gpuprims {

// Bits is the unsigned type as wide as the dtype. Signedness and direction are run-time values, so that one build
// serves them all.
//
// Negative floats are reflected and -inf lands on 0, so negative NaNs wrap round to the top. With kMergesTies both
// zeros get one key and all NaNs get the ceiling, as a stable sort needs; without it floats are mapped one to one.
// Every true bool gets the ceiling, whatever its byte.
template <class Bits, bool kIsFloat, bool kMergesTies>
struct KeyOrder {
  using Key = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  static constexpr Key kMaxKey = Bits(~Bits(0)), kLastPositive = kMaxKey >> 1;

  uint64_t inversion;  // the bits to flip: all for a descending order, and the sign of a signed integer
  uint64_t bias;       // the key of +0.0
  uint64_t mirror;     // a negative float's key is this minus its bits
  uint64_t ceiling;

  __device__ Key encode(Key key) const {
    if (kIsFloat) key = Bits(key > kLastPositive ? Key(mirror) - key : key + Key(bias));
    return ((kIsFloat && kMergesTies) || sizeof(Bits) == 1 ? min(key, Key(ceiling)) : key) ^ Key(inversion);
  }

  // Whether several floats have this key, so that decode() cannot tell which one it was.
  __device__ bool is_ambiguous(Key key) const {
    key ^= Key(inversion);
    return kIsFloat && kMergesTies && (key == Key(ceiling) || key == Key(bias));
  }

  __device__ Bits decode(Key key) const {
    key ^= Key(inversion);
    if (!kIsFloat) return Bits(key);
    Bits bits = Bits(key - Key(bias));
    return bits > kLastPositive ? Bits(Key(mirror) - key) : bits;
  }
};

}  // namespace gpuprims
