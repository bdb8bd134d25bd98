// A tiled transpose through shared memory, fused with an elementwise sum, as `a + b.t()` needs. It takes one pass.
//
// A block takes a square tile of two dimensions: the output's fastest, and the one along which the transposed terms are
// contiguous. It reads such a term along the term's own rows, so that all accesses coalesce, and transposes it in
// shared memory. Accesses are vectors where every tensor allows it, and otherwise single items.
//
// Each term is read once and the output is written once. Blocks never wait for each other, and each result is summed
// from left to right by one thread, so it is deterministic.
#include "terms.cuh"

using namespace gpuprims;
PARAMETERS

using Access = vectoradd::Access<Index, kRank>;
using Coordinates = vectoradd::Coordinates<Index, kRank>;
using Layout = vectoradd::Layout<Index, kRank, kMaxTerms>;
using SumParams = vectoradd::SumParams<Out, Compute, Index, kRank, kMaxTerms>;
using vectoradd::sum_terms;

constexpr int kFullWidth = kVectorBytes / sizeof(Out);

// An Access's mode is 1 if the term is transposed, and else 0. So it is also the dimension that the term is read along.
template <int kWidth, bool kIsFull>
struct SquareTile {
  static constexpr int kItems = kSide * kSide / kThreads, kRowThreads = kSide / kWidth;
  static constexpr int kRowsPerStep = kThreads / kRowThreads;
  Coordinates corner;
  int width, height;

  __device__ static int column(int i) { return threadIdx.x % kRowThreads * kWidth + i % kWidth; }
  __device__ static int row(int i) { return threadIdx.x / kRowThreads + i / kWidth * kRowsPerStep; }

  template <class T, class Visit>
  __device__ void for_each_vector(T* data, const Access& access, bool is_transposed, Visit visit) const {
    Index column_stride = access.strides[is_transposed], row_stride = access.strides[!is_transposed];
    int columns = is_transposed ? height : width, rows = is_transposed ? width : height;
    Index first = corner.offset(access) + column(0) * column_stride + row(0) * row_stride;
#pragma unroll
    for (int i = 0; i < kItems; i += kWidth) {
      if (kIsFull || (column(i) < columns && row(i) < rows))
        visit(i, data + (first + i / kWidth * kRowsPerStep * row_stride));
    }
  }

  template <class T>
  __device__ Vector<T, kItems> load(const T* data, const Access& access) const {
    Vector<T, kItems> items;
    for_each_vector(data, access, access.mode,
                    [&](int i, const T* source) { items.put(i, load_vector<kWidth>(source)); });
    return items;
  }

  // For a transposed term it calls __syncthreads() twice, so all threads must call it.
  template <class T>
  __device__ void exchange(Vector<T, kItems>& items, const Access& access) const {
    if (!access.mode) return;
    constexpr int kPitch = kSide + ceil_div(sizeof(uint32_t), sizeof(T));  // padded against bank conflicts
    extern __shared__ __align__(8) char memory[];
    T* staged = reinterpret_cast<T*>(memory);
#pragma unroll
    for (int i = 0; i < kItems; i++) staged[row(i) * kPitch + column(i)] = items[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; i++) items[i] = staged[column(i) * kPitch + row(i)];
    __syncthreads();
  }

  __device__ void store(Out* data, const Access& access, const Vector<Out, kItems>& items) const {
    for_each_vector(data, access, false,
                    [&](int i, Out* target) { store_vector(target, items.template part<kWidth>(i)); });
  }
};

template <int kWidth>
__global__ __launch_bounds__(kThreads) void add_transposed(const __grid_constant__ SumParams params) {
  Coordinates corner(params.layout.extents, blockIdx.x);
  corner.along[0] *= kSide;
  corner.along[1] *= kSide;
  int width = int(min(params.layout.sizes[0] - corner.along[0], Index(kSide)));
  int height = int(min(params.layout.sizes[1] - corner.along[1], Index(kSide)));
  if (width == kSide && height == kSide) {
    sum_terms<First, Rest>(SquareTile<kWidth, true>{corner, width, height}, params);
  } else {
    sum_terms<First, Rest>(SquareTile<kWidth, false>{corner, width, height}, params);
  }
}

bool allows_vectors(const Layout& layout, const void* data, const Access& access) {
  bool allows = is_aligned(data) && access.strides[access.mode] == 1 && layout.sizes[access.mode] % kFullWidth == 0;
  for (int dim = 0; dim < kRank; dim++) allows &= dim == access.mode || access.strides[dim] % kFullWidth == 0;
  return allows || !data;  // a scalar has no address
}

cudaError_t run(cudaStream_t stream, const Layout& layout, TensorOrScalar alpha, Out* out,
                const VarArgs<kMaxTerms>& terms) {
  SumParams params = SumParams::make(layout, alpha, out, terms);
  Grid grid{1, kThreads, kSide * (kSide + 1) * sizeof(Compute)};  // no term is wider than Compute
  for (const auto& extent : layout.extents) grid.blocks *= extent.value;
  bool uses_vectors = allows_vectors(layout, out, layout.out);
  for (int term = 0; term < params.count; term++)
    uses_vectors &= allows_vectors(layout, params.terms[term], layout.terms[term]);
  return uses_vectors ? launch<add_transposed<kFullWidth>>(grid, stream, params)
                      : launch<add_transposed<1>>(grid, stream, params);
}
