// Adds terms of which some are contiguous along another dimension than the output, in one pass.
//
// A block takes a square of those two dimensions. It reads a crossed term along that term's own rows, and turns it in
// shared memory. Accesses are vectors where every tensor allows it, and otherwise single items.
#include <gpuprims/memory.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
struct Number;
PARAMETERS
#include "terms.cuh"

constexpr int kFullWidth = kVectorBytes / sizeof(Out);

// An Access's mode is whether the term is crossed.
template <int kWidth, bool kIsFull>
struct Square {
  static constexpr int kItems = kSide * kSide / kThreads, kRowThreads = kSide / kWidth;
  static constexpr int kRowsAtOnce = kThreads / kRowThreads;
  Coordinates corner;
  int width, height;

  __device__ static int column(int i) { return threadIdx.x % kRowThreads * kWidth + i % kWidth; }
  __device__ static int row(int i) { return threadIdx.x / kRowThreads + i / kWidth * kRowsAtOnce; }

  template <class T, class Visit>
  __device__ void for_each_vector(T* data, const Access& access, bool is_crossed, Visit visit) const {
    Index column_stride = access.strides[is_crossed], row_stride = access.strides[!is_crossed];
    int columns = is_crossed ? height : width, rows = is_crossed ? width : height;
    Index first = corner.offset(access) + column(0) * column_stride + row(0) * row_stride;
#pragma unroll
    for (int i = 0; i < kItems; i += kWidth) {
      if (kIsFull || (column(i) < columns && row(i) < rows))
        visit(i, data + (first + i / kWidth * kRowsAtOnce * row_stride));
    }
  }

  template <class T>
  __device__ Vector<T, kItems> load(const T* data, const Access& access) const {
    Vector<T, kItems> items;
    for_each_vector(data, access, access.mode,
                    [&](int i, const T* source) { items.put(i, load_vector<kWidth>(source)); });
    return items;
  }

  template <class T>
  __device__ void arrange(Vector<T, kItems>& items, const Access& access) const {
    if (!access.mode) return;
    constexpr int kPitch = kSide + ceil_div(sizeof(uint32_t), sizeof(T));  // puts a column's items in different banks
    extern __shared__ __align__(8) char memory[];
    T* square = reinterpret_cast<T*>(memory);
#pragma unroll
    for (int i = 0; i < kItems; i++) square[row(i) * kPitch + column(i)] = items[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; i++) items[i] = square[column(i) * kPitch + row(i)];
    __syncthreads();
  }

  __device__ void store(Out* data, const Access& access, const Vector<Out, kItems>& items) const {
    for_each_vector(data, access, false,
                    [&](int i, Out* target) { store_vector(target, items.template part<kWidth>(i)); });
  }
};

template <int kWidth>
__global__ __launch_bounds__(kThreads) void add_transposed(const __grid_constant__ Job job) {
  Coordinates corner(job.layout, blockIdx.x);
  corner.along[0] *= kSide;
  corner.along[1] *= kSide;
  int width = int(min(job.layout.sizes[0] - corner.along[0], Index(kSide)));
  int height = int(min(job.layout.sizes[1] - corner.along[1], Index(kSide)));
  if (width == kSide && height == kSide) {
    sum_terms(Square<kWidth, true>{corner, width, height}, job);
  } else {
    sum_terms(Square<kWidth, false>{corner, width, height}, job);
  }
}

bool allows_vectors(const Layout& layout, const void* data, const Access& access) {
  bool allows = is_aligned(data) && access.strides[access.mode] == 1 && layout.sizes[access.mode] % kFullWidth == 0;
  for (int dim = 0; dim < kRank; dim++) allows &= dim == access.mode || access.strides[dim] % kFullWidth == 0;
  return allows || !data;
}

cudaError_t run(cudaStream_t stream, const Layout& layout, Term alpha, Out* out, const Terms<kCapacity>& terms) {
  Job job = make_job(layout, alpha, out, terms);
  Grid grid{1, kThreads, kSide * (kSide + 1) * sizeof(Compute)};  // no term is wider
  for (const auto& count : layout.counts) grid.blocks *= count.value;
  bool uses_vectors = allows_vectors(layout, out, layout.out);
  for (int term = 0; term < job.count; term++)
    uses_vectors &= allows_vectors(layout, job.terms[term], layout.terms[term]);
  return uses_vectors ? launch<add_transposed<kFullWidth>>(grid, stream, job)
                      : launch<add_transposed<1>>(grid, stream, job);
}

GPUPRIMS_EXPORT(run)
