// What the operators that scan/combine/cuda.py prints build on. Such a Combine has the Tuples Item and Scalars, and
// lift(item), combine(earlier, later) and result(scalars).
#pragma once

#include <gpuprims/complex.cuh>
#include <gpuprims/operators.cuh>

#include "tuples.cuh"

namespace gpuprims::scan {

// Adjoins an identity to a semigroup: a flag marks the state of no items, whose scalars never reach a result.
template <class Combine>
struct WithoutIdentity {
  struct State {
    typename Combine::Scalars scalars;
    uint32_t has_items;
  };

  __device__ static State identity() { return {}; }
  __device__ static State lift(typename Combine::Item item) { return {Combine::lift(item), true}; }
  __device__ static typename Combine::Item result(State state) { return Combine::result(state.scalars); }

  __device__ static State combine(State earlier, State later) {
    if (!earlier.has_items) return later;
    return later.has_items ? State{Combine::combine(earlier.scalars, later.scalars), true} : earlier;
  }
};

// torch's scalar operations. Padding may bring any operands, so none of them is left undefined.

template <class T>
__device__ T wrapping_subtract(T x, T y) {
  if constexpr (std::is_integral_v<T>) return T(uint64_t(x) - uint64_t(y));
  return x - y;
}

template <class T>
__device__ T divide(T x, T y) {
  return x / y;
}

template <class T>
__device__ T divide_integers(T x, T y) {
  return y == 0 ? x : std::is_signed_v<T> && y == T(-1) ? wrapping_subtract(T(0), x) : T(x / y);
}

template <class T>
__device__ T truncated_remainder(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    return wrapping_subtract(x, wrapping_multiply(divide_integers(x, y), y));
  } else {
    return fmod(x, y);
  }
}

template <class T>
__device__ T maximum(T x, T y) {
  return Max<T>::combine(x, y);
}

template <class T>
__device__ T minimum(T x, T y) {
  return Min<T>::combine(x, y);
}

template <class T>
__device__ T absolute(T x) {
  if constexpr (std::is_integral_v<T>) {
    return int64_t(x) < 0 ? wrapping_subtract(T(0), x) : x;
  } else {
    return fabs(x);
  }
}

template <class T>
__device__ T shift_left(T x, T bits) {
  return uint64_t(bits) < 8 * sizeof(T) ? T(uint64_t(x) << bits) : 0;
}

template <class T>
__device__ T shift_right(T x, T bits) {
  return T(int64_t(x) >> (uint64_t(bits) < 8 * sizeof(T) ? bits : 63));
}

template <class T>
__device__ T square_root(T x) {
  return sqrt(x);
}

// Equal infinities have no difference.
template <class T>
__device__ T log_add_exp(T x, T y) {
  return maximum(x, y) + log1p(exp(x == y ? T(0) : -fabs(x - y)));
}

}  // namespace gpuprims::scan
