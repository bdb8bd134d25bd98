// Conversions between torch's types, and moving values of any type between lanes.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <gpuprims/launch.cuh>
#include <limits>

namespace gpuprims {

// torch reads any byte but 0 as true, where a C++ bool must hold 0 or 1.
struct Bool {
  uint8_t byte;

  Bool() = default;
  __host__ __device__ Bool(bool value) : byte(value) {}
  __host__ __device__ operator bool() const { return byte != 0; }
};

template <class T>
constexpr bool kIsNarrowFloat = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>;

// Rounds once. load_inline switches the implicit conversions of 16-bit floats off.
template <class To, class From>
__host__ __device__ To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, __half>) {
    return convert<To>(__half2float(value));
  } else if constexpr (std::is_same_v<From, __nv_bfloat16>) {
    return convert<To>(__bfloat162float(value));
  } else if constexpr (std::is_same_v<To, __half>) {
    return std::is_same_v<From, double> ? __double2half(double(value)) : __float2half_rn(float(value));
  } else if constexpr (std::is_same_v<To, __nv_bfloat16>) {
    return std::is_same_v<From, double> ? __double2bfloat16(double(value)) : __float2bfloat16_rn(float(value));
  } else {
    return To(value);
  }
}

// Extends the sign if `To` is signed.
template <class To, class From>
__device__ To widen(From value) {
  return std::is_signed_v<To> ? To(std::make_signed_t<From>(value)) : To(value);
}

template <class To, class From>
__device__ To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

// Signed overflow is undefined in C++, and torch's integers wrap.
template <class T>
__host__ __device__ T wrapping_add(T left, T right) {
  if constexpr (std::is_integral_v<T>) {
    return T(uint64_t(left) + uint64_t(right));
  } else {
    return left + right;
  }
}

template <class T>
__host__ __device__ T wrapping_multiply(T left, T right) {
  if constexpr (std::is_integral_v<T>) {
    return T(uint64_t(left) * uint64_t(right));
  } else {
    return left * right;
  }
}

template <class T>
struct Words {
  static constexpr int kCount = (sizeof(T) + 3) / 4;
  uint32_t words[kCount] = {};

  Words() = default;
  __device__ explicit Words(const T& value) { memcpy(words, &value, sizeof(T)); }
  __device__ T value() const {
    T value;
    memcpy(&value, words, sizeof(T));
    return value;
  }
};

template <class T, class Shuffle>
__device__ T shuffle_words(const T& value, Shuffle shuffle_word) {
  Words<T> moved(value);
#pragma unroll
  for (uint32_t& word : moved.words) word = shuffle_word(word);
  return moved.value();
}

template <class T>
__device__ T shuffle_up(const T& value, int distance) {
  return shuffle_words(value, [=](uint32_t word) { return __shfl_up_sync(kAllLanes, word, distance); });
}

template <class T>
__device__ T shuffle_from(const T& value, int lane) {
  return shuffle_words(value, [=](uint32_t word) { return __shfl_sync(kAllLanes, word, lane); });
}

template <class T>
__device__ T shuffle_xor(const T& value, int mask) {
  return shuffle_words(value, [=](uint32_t word) { return __shfl_xor_sync(kAllLanes, word, mask); });
}

// Division by a run-time constant as a multiplication. The dividend must leave Index's top bit clear.
template <class Index>
struct Divisor {
  Index value, multiplier, shift;

  __device__ Index divide(Index dividend) const {
    if constexpr (sizeof(Index) == 4) {
      return (__umulhi(dividend, multiplier) + dividend) >> shift;
    } else {
      return (__umul64hi(dividend, multiplier) + dividend) >> shift;
    }
  }
};

}  // namespace gpuprims
