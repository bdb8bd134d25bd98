// The sum of a list of terms over one tile, in registers. The next term's loads are in flight while one is added.
//
// A Tile class decides which items a thread takes. It has:
//   kItems                      the number of items in a thread's fragment;
//   load(data, access)          reads a term's fragment, in whichever order suits that term's strides;
//   exchange(items, access)     brings a loaded fragment into the output's order;
//   store(data, access, items)  writes the output's fragment.
#pragma once

#include <gpuprims/memory.cuh>
#include <gpuprims/numeric.cuh>

namespace gpuprims::vectoradd {

// The type of a term that is a Python number and not a tensor.
struct Scalar;

// How to address one tensor.
template <class Index, int kRank>
struct Access {
  Index mode;  // each kernel defines its own modes
  Index strides[kRank];
};

// Dimensions are ordered fastest first.
template <class Index, int kRank, int kMaxTerms>
struct Layout {
  Index sizes[kRank];
  Divisor<Index> extents[kRank];  // of the index space, which counts items or tiles as the kernel chooses
  Access<Index, kRank> out, terms[kMaxTerms];
};

template <class Index, int kRank>
struct Coordinates {
  Index along[kRank];

  __device__ Coordinates(const Divisor<Index> (&extents)[kRank], Index flat) {
#pragma unroll
    for (int dim = 0; dim < kRank - 1; dim++) {
      Index quotient = extents[dim].divide(flat);
      along[dim] = flat - quotient * extents[dim].value;
      flat = quotient;
    }
    along[kRank - 1] = flat;
  }

  __device__ Index offset(const Access<Index, kRank>& access) const {
    Index offset = 0;
#pragma unroll
    for (int dim = 0; dim < kRank; dim++) offset += along[dim] * access.strides[dim];
    return offset;
  }
};

template <class Out, class Compute, class Index, int kRank, int kMaxTerms>
struct SumParams {
  Layout<Index, kRank, kMaxTerms> layout;
  Out* out;
  int count;
  Compute alpha, scalars[2];  // only the first two terms can be scalars
  const void* terms[kMaxTerms];

  static SumParams make(const Layout<Index, kRank, kMaxTerms>& layout, const TensorOrScalar& alpha, Out* out,
                        const VarArgs<kMaxTerms>& terms) {
    SumParams params{layout, out, terms.count, widen(alpha), {widen(terms.items[0]), widen(terms.items[1])}};
    for (int term = 0; term < terms.count; term++) params.terms[term] = terms.items[term].data;
    return params;
  }

  // In a sum of bools, any scalar but 0 is true. A cast to Compute could wrap it to 0.
  static Compute widen(const TensorOrScalar& scalar) {
    return std::is_same_v<Out, Bool> ? Compute(scalar.as<bool>()) : scalar.as<Compute>();
  }
};

// Rounds once, as torch does, whose `a + alpha * b` the compiler fuses.
template <class T>
__device__ T add_scaled(T total, T alpha, T term) {
  if constexpr (std::is_integral_v<T>) {
    return wrapping_add(total, wrapping_multiply(alpha, term));
  } else {
    return fma(alpha, term, total);
  }
}

// One thread's items of one term. Loading and exchanging are separate steps, so that two terms can be in flight.
template <class T, class Compute, class Tile>
struct Fragment {
  Vector<T, Tile::kItems> items;

  template <class Params>
  __device__ Fragment(const Tile& tile, const Params& params, int term)
      : items(tile.load(static_cast<const T*>(params.terms[term]), params.layout.terms[term])) {}

  template <class TermAccess>
  __device__ void exchange(const Tile& tile, const TermAccess& access) {
    tile.exchange(items, access);
  }

  __device__ Compute operator[](int i) const { return convert<Compute>(items[i]); }
};

template <class Compute, class Tile>
struct Fragment<Scalar, Compute, Tile> {
  Compute value;

  template <class Params>
  __device__ Fragment(const Tile&, const Params& params, int term) : value(params.scalars[term != 0]) {}

  template <class TermAccess>
  __device__ void exchange(const Tile&, const TermAccess&) {}

  __device__ Compute operator[](int) const { return value; }
};

// First is the type of the first term, and Rest that of all the others.
template <class First, class Rest, class Tile, class Out, class Compute, class Index, int kRank, int kMaxTerms>
__device__ void sum_terms(const Tile& tile, const SumParams<Out, Compute, Index, kRank, kMaxTerms>& params) {
  int count = kMaxTerms == 2 ? 2 : params.count;
  Fragment<First, Compute, Tile> first(tile, params, 0);
  Fragment<Rest, Compute, Tile> next(tile, params, count > 1);
  first.exchange(tile, params.layout.terms[0]);
  Compute totals[Tile::kItems];
#pragma unroll
  for (int i = 0; i < Tile::kItems; i++) totals[i] = first[i];

  for (int term = 1; term < count; term++) {
    Fragment<Rest, Compute, Tile> current = next;
    if (term + 1 < count) next = Fragment<Rest, Compute, Tile>(tile, params, term + 1);
    current.exchange(tile, params.layout.terms[term]);
#pragma unroll
    for (int i = 0; i < Tile::kItems; i++) totals[i] = add_scaled(totals[i], params.alpha, current[i]);
  }

  Vector<Out, Tile::kItems> results;
#pragma unroll
  for (int i = 0; i < Tile::kItems; i++) results[i] = convert<Out>(totals[i]);
  tile.store(params.out, params.layout.out, results);
}

}  // namespace gpuprims::vectoradd
