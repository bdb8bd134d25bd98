// The sum of a list of terms over one tile, whatever the tile's shape. Include it after PARAMETERS.
#pragma once

struct Access {
  Index mode;  // each kernel has its own meanings
  Index strides[kRank];
};

struct Layout {
  Index sizes[kRank];
  Divisor<Index> counts[kRank];
  Access out, terms[kCapacity];
};

struct Job {
  Layout layout;
  Out* out;
  int count;
  Compute alpha, numbers[2];
  const void* terms[kCapacity];
};

struct Coordinates {
  Index along[kRank];

  __device__ Coordinates(const Layout& layout, Index flat) {
#pragma unroll
    for (int dim = 0; dim < kRank - 1; dim++) {
      Index quotient = layout.counts[dim].divide(flat);
      along[dim] = flat - quotient * layout.counts[dim].value;
      flat = quotient;
    }
    along[kRank - 1] = flat;
  }

  __device__ Index offset(const Access& access) const {
    Index offset = 0;
#pragma unroll
    for (int dim = 0; dim < kRank; dim++) offset += along[dim] * access.strides[dim];
    return offset;
  }
};

// One rounding, as in torch, whose `a + alpha * b` the compiler fuses.
template <class T>
__device__ T add_scaled(T total, T alpha, T term) {
  if constexpr (std::is_integral_v<T>) {
    return wrapping_add(total, wrapping_multiply(alpha, term));
  } else {
    return fma(alpha, term, total);
  }
}

// A term's items for one thread. Loading and using them are two steps, so that two terms can be in flight at once.
template <class T, class Tile>
struct Pending {
  Vector<T, Tile::kItems> items;

  __device__ Pending(const Tile& tile, const Job& job, int term)
      : items(tile.load(static_cast<const T*>(job.terms[term]), job.layout.terms[term])) {}
  __device__ void arrange(const Tile& tile, const Access& access) { tile.arrange(items, access); }
  __device__ Compute operator[](int i) const { return convert<Compute>(items[i]); }
};

template <class Tile>
struct Pending<Number, Tile> {
  Compute number;

  __device__ Pending(const Tile&, const Job& job, int term) : number(job.numbers[term != 0]) {}
  __device__ void arrange(const Tile&, const Access&) {}
  __device__ Compute operator[](int) const { return number; }
};

template <class Tile>
__device__ void sum_terms(const Tile& tile, const Job& job) {
  int count = kCapacity == 2 ? 2 : job.count;
  Pending<First, Tile> first(tile, job, 0);
  Pending<Rest, Tile> next(tile, job, count > 1);
  first.arrange(tile, job.layout.terms[0]);
  Compute totals[Tile::kItems];
#pragma unroll
  for (int i = 0; i < Tile::kItems; i++) totals[i] = first[i];

  for (int term = 1; term < count; term++) {
    Pending<Rest, Tile> current = next;
    if (term + 1 < count) next = Pending<Rest, Tile>(tile, job, term + 1);
    current.arrange(tile, job.layout.terms[term]);
#pragma unroll
    for (int i = 0; i < Tile::kItems; i++) totals[i] = add_scaled(totals[i], job.alpha, current[i]);
  }

  Vector<Out, Tile::kItems> results;
#pragma unroll
  for (int i = 0; i < Tile::kItems; i++) results[i] = convert<Out>(totals[i]);
  tile.store(job.out, job.layout.out, results);
}

// bool has no wrapping: any other alpha than 0 is true.
inline Compute as_compute(const Term& number) {
  return std::is_same_v<Out, Bool> ? Compute(number.as<bool>()) : number.as<Compute>();
}

inline Job make_job(const Layout& layout, const Term& alpha, Out* out, const Terms<kCapacity>& terms) {
  Job job{layout, out, terms.count, as_compute(alpha), {as_compute(terms.items[0]), as_compute(terms.items[1])}};
  for (int term = 0; term < terms.count; term++) job.terms[term] = terms.items[term].data;
  return job;
}
