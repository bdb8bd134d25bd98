// The fused product and partial sums of scan/slope_gradient.py. It reads both arrays once.
//
// A block's threads form a box over [blocks, terms, columns], and take one chunk of the terms. Each sums its own in
// order, and a fixed tree joins those, so every run gives the same bits. No block waits for another.
#include <gpuprims/complex.cuh>

using namespace gpuprims;
PARAMETERS

constexpr int kBatch = 4;  // terms that a thread loads at once

struct Sizes {
  int64_t blocks, terms, columns, chunk, chunks, strips;
  int64_t term_bits, column_bits;  // a box is 2^term_bits by 2^column_bits, and the other threads take further blocks
  Divisor<uint64_t> inner, length;
  int64_t is_reversed;
};

__global__ __launch_bounds__(kThreads) void sum_products(const __grid_constant__ Sizes sizes, const Item* adjoints,
                                                         const Item* states, const Wide* starts, const Bool* heads,
                                                         Wide* sums) {
  __shared__ Wide partials[kThreads];
  int column_bits = int(sizes.column_bits), box_bits = column_bits + int(sizes.term_bits);
  int term_lanes = 1 << sizes.term_bits, term_lane = threadIdx.x >> column_bits & (term_lanes - 1);
  uint32_t strips = uint32_t(sizes.strips), chunks = uint32_t(sizes.chunks), chunk = blockIdx.x / strips % chunks;
  int64_t column = (int64_t(blockIdx.x % strips) << column_bits) + (threadIdx.x & ((1 << column_bits) - 1));
  int64_t block = int64_t(blockIdx.x / strips / chunks) * (kThreads >> box_bits) + (threadIdx.x >> box_bits);
  bool is_inside = column < sizes.columns && block < sizes.blocks;
  int64_t end = is_inside ? min((chunk + 1) * sizes.chunk, sizes.terms) : 0;
  int64_t inner = sizes.inner.value, length = sizes.length.value, shift = sizes.is_reversed ? inner : -inner;

  Wide sum = {};
  for (int64_t first = chunk * sizes.chunk + term_lane; first < end; first += kBatch * term_lanes) {
    Wide products[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; i++) {
      int64_t term = first + i * term_lanes, at = (block * sizes.terms + min(term, end - 1)) * sizes.columns + column;
      int64_t row = sizes.inner.divide(at), outer = sizes.length.divide(row), position = row - outer * length;
      bool is_first = position == (sizes.is_reversed ? length - 1 : 0),
           is_head = is_first || (heads && heads[position]);
      Wide adjoint = convert<Wide>(adjoints[at]), before = convert<Wide>(states[is_first ? at : at + shift]);
      if (is_head && starts) before = starts[at + (outer - row) * inner];
      products[i] = term >= end || (is_head && !starts) ? Wide{} : adjoint * conjugate(before);
    }
#pragma unroll
    for (Wide product : products) sum = sum + product;
  }

  for (int distance = term_lanes / 2; distance > 0; distance /= 2) {
    if (term_lane >= distance && term_lane < 2 * distance) partials[threadIdx.x] = sum;
    __syncthreads();
    if (term_lane < distance) sum = sum + partials[threadIdx.x + (distance << column_bits)];
  }
  if (is_inside && term_lane == 0) sums[(block * sizes.chunks + chunk) * sizes.columns + column] = sum;
}

cudaError_t run(cudaStream_t stream, const Sizes& sizes, const Item* adjoints, const Item* states, const Wide* starts,
                const Bool* heads, Wide* sums) {
  int64_t boxes = ceil_div(sizes.blocks, kThreads >> (sizes.term_bits + sizes.column_bits));
  return launch<sum_products>({boxes * sizes.chunks * sizes.strips, kThreads}, stream, sizes, adjoints, states, starts,
                              heads, sums);
}
