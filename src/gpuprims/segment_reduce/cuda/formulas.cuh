// The CUDA forms of the formulas in formulas.py.
#pragma once

#include <gpuprims/numeric.cuh>

#include "products.cuh"

namespace gpuprims::segment_reduce {

// What the formulas have in common. Each also has value(scale, item, centre, upstream).
template <class Item>
struct FormulaDefaults {
  // An item that is not kept gives 0, whatever its value.
  template <class T>
  __device__ static bool keeps(T item, T centre) {
    return true;
  }

  // A 16-bit result hides the error of the fast division.
  template <class T>
  __device__ static T divide(T value, T divisor, bool is_kept) {
    if constexpr (sizeof(T) == 4 && kIsNarrowFloat<Item>) return __fdividef(value, divisor);
    return value / divisor;
  }
};

template <class Item>
struct Broadcast : FormulaDefaults<Item> {
  template <class T>
  __device__ static T value(T scale, T item, T centre, T upstream) {
    return scale;
  }
};

template <class Item>
struct ExtremeGradient : Broadcast<Item> {
  template <class T>
  __device__ static bool keeps(T item, T centre) {
    return item == centre || item != item;
  }

  template <class T>
  __device__ static T divide(T value, T ties, bool is_kept) {
    if (is_kept && ties != 1) value /= ties;  // ties are rare
    return value;
  }
};

template <class Item>
struct Softmax : FormulaDefaults<Item> {
  template <class T>
  __device__ static T value(T scale, T item, T centre, T upstream) {
    return exp(item - centre);
  }

  // The fast division's error is no more than that of exp.
  template <class T>
  __device__ static T divide(T value, T sum, bool is_kept) {
    if constexpr (sizeof(T) == 4) return __fdividef(value, sum);
    return value / sum;
  }
};

template <class Item>
struct LogSumExpGradient : FormulaDefaults<Item> {
  template <class T>
  __device__ static T value(T scale, T item, T centre, T upstream) {
    return scale * (item == -INFINITY ? 0 : exp(item - centre));
  }
};

template <class Item>
struct SoftmaxGradient : FormulaDefaults<Item> {
  template <class T>
  __device__ static T value(T scale, T item, T centre, T upstream) {
    return item * (upstream - centre);
  }
};

template <class Item, class Encoding>
struct ProductGradient : FormulaDefaults<Item> {
  __device__ static double value(double scale, double item, double centre, double upstream) {
    return scale * ScaledProd<float, Encoding>::product_of_others(centre, float(item));
  }
};

}  // namespace gpuprims::segment_reduce
