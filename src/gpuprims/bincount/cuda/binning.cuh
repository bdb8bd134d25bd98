// Maps an item to its bin: an integer to itself, and any other item by a histogram's edges.
//
// With edges, the bin is guessed by interpolating between the first and the last. The guess never decreases with the
// item, so its largest error at the edges bounds its error everywhere. A guess further than that from a whole number
// is exact, and needs no load; other items are looked up among the edges.
#pragma once

#include <gpuprims/block/reduce.cuh>
#include <gpuprims/warp/search.cuh>

namespace gpuprims::bincount {

constexpr uint32_t kNoBin = ~0u;

// The last bin whose lower edge is at or below `item`, which lies between the first edge and the last.
template <class Edge>
__device__ __noinline__ uint32_t search_edges(const Edge* edges, uint32_t bins, uint32_t guess, Edge item) {
  if ((edges[guess] <= item) & (item < edges[guess + 1])) return guess;  // both loads are in flight together
  uint32_t first = max(guess, 1u) - 1, end = min(guess + 2, bins);
  if (item < edges[first] || (end < bins && edges[end] <= item)) first = 0, end = bins;
  return partition_point(first + 1, end, [&](uint32_t i) { return edges[i] <= item; }) - 1;
}

// Items are converted to Edge, and compared in that type.
template <class Edge>
struct Binning {
  using Real = std::conditional_t<std::is_same_v<Edge, float>, float, double>;
  const Edge* edges;
  uint32_t bins;
  Edge low, high;
  Real scale, max_error;

  __device__ static Binning of(const Edge* edges, uint32_t bins) {
    Edge low = edges[0], high = edges[bins];
    return {edges, bins, low, high, Real(bins) / (Real(high) - Real(low)), 1};
  }

  // Reads all the edges. Calls __syncthreads(), so all threads must call it.
  __device__ void measure_error() {
    if (bins >> std::numeric_limits<float>::digits) return;  // their numbers would be rounded
    __shared__ MinMax<uint32_t> warp_totals[kWarpSize];
    auto errors = MinMax<uint32_t>::of_none();
    for (uint32_t i = threadIdx.x; i <= bins; i += blockDim.x) {
      // fmin drops a NaN. Floats that are not negative order as their bits do, and the next one up covers the rounding.
      errors.include(__float_as_uint(float(fmin(fabs(interpolate(edges[i]) - Real(i)), Real(1)))) + 1);
    }
    max_error = __uint_as_float(errors.in_block(warp_totals).high);
  }

  template <class Value>
  __device__ uint32_t bin_of(Value value) const {
    Edge item = convert<Edge>(value);
    if (!(low <= item && item <= high)) return kNoBin;
    Real place = interpolate(item), whole = floor(place), fraction = place - whole;
    if (fraction > max_error && 1 - fraction > max_error) return uint32_t(whole);
    return search_edges(edges, bins, min(uint32_t(fmin(fmax(whole, Real(0)), Real(bins))), bins - 1), item);
  }

 private:
  // The product is never fused with a later sum, so it rounds alike wherever it is used.
  __device__ Real interpolate(Edge item) const {
    if constexpr (std::is_same_v<Real, float>) {
      return __fmul_rn(item - low, scale);
    } else {
      return __dmul_rn(Real(item) - Real(low), scale);
    }
  }
};

template <>
struct Binning<void> {
  __device__ static Binning of(const void*, uint32_t) { return {}; }
  __device__ void measure_error() {}

  template <class Value>
  __device__ uint32_t bin_of(Value value) const {
    return sizeof(Value) == 8 && uint64_t(value) >> 32 ? kNoBin : uint32_t(value);
  }
};

}  // namespace gpuprims::bincount
