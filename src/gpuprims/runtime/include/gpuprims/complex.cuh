// Complex numbers, laid out as torch's, with the arithmetic that sums, products and recurrences need.
#pragma once

#include <gpuprims/numeric.cuh>

namespace gpuprims {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T real, imag;

  Complex() = default;
  __host__ __device__ Complex(T real, T imag = 0) : real(real), imag(imag) {}
  template <class Other>
  __host__ __device__ explicit Complex(Complex<Other> other) : real(T(other.real)), imag(T(other.imag)) {}

  __device__ friend Complex operator+(Complex x, Complex y) { return {x.real + y.real, x.imag + y.imag}; }
  __device__ friend bool operator==(Complex x, Complex y) { return x.real == y.real && x.imag == y.imag; }
  __device__ friend bool isfinite(Complex x) { return std::isfinite(x.real) && std::isfinite(x.imag); }
  __device__ friend Complex fma(Complex x, Complex y, Complex z) { return x * y + z; }

  __device__ friend Complex operator*(Complex x, Complex y) {
    return {x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real};
  }
};

template <class T>
__device__ T conjugate(T real) {
  return real;
}

template <class T>
__device__ Complex<T> conjugate(Complex<T> x) {
  return {x.real, -x.imag};
}

}  // namespace gpuprims
