// Adds terms of which some are contiguous along another dimension than the output, in one pass.
//
// A block takes a square of those two dimensions. It reads a crossed term along that term's own rows, and turns it in
// shared memory. Accesses are single items, so no alignment is needed.
#include <gpuprims/memory.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
struct Number;
PARAMETERS
#include "terms.cuh"

constexpr int kRowsAtOnce = kThreads / kSide;

// An Access's mode is whether the term is crossed.
template <bool kIsFull>
struct Square {
  static constexpr int kItems = kSide / kRowsAtOnce;
  Coordinates corner;
  int width, height;

  __device__ static int column() { return threadIdx.x % kSide; }
  __device__ static int row(int i) { return threadIdx.x / kSide + i * kRowsAtOnce; }

  template <class T, class Visit>
  __device__ void for_each_item(T* data, const Access& access, bool is_crossed, Visit visit) const {
    Index column_stride = access.strides[is_crossed], row_stride = access.strides[!is_crossed];
    int columns = is_crossed ? height : width, rows = is_crossed ? width : height;
    Index first = corner.offset(access) + column() * column_stride + row(0) * row_stride;
#pragma unroll
    for (int i = 0; i < kItems; i++) {
      if (kIsFull || (column() < columns && row(i) < rows)) visit(i, data[first + i * kRowsAtOnce * row_stride]);
    }
  }

  template <class T>
  __device__ Vector<T, kItems> load(const T* data, const Access& access) const {
    Vector<T, kItems> items;
    for_each_item(data, access, access.mode, [&](int i, const T& item) {
      if constexpr (kHint && sizeof(T) == 2) {
        uint16_t w;
        if (kHint == 1)
          asm("ld.global.L2::128B.u16 %0, [%1];" : "=h"(w) : "l"(&item));
        else
          asm("ld.global.L2::256B.u16 %0, [%1];" : "=h"(w) : "l"(&item));
        memcpy(&items[i], &w, 2);
      } else
        items[i] = item;
    });
    return items;
  }

  template <class T>
  __device__ void arrange(Vector<T, kItems>& items, const Access& access) const {
    if (!access.mode) return;
    constexpr int kPitch = kSide + ceil_div(sizeof(uint32_t), sizeof(T));  // puts a column's items in different banks
    extern __shared__ __align__(8) char memory[];
    T* square = reinterpret_cast<T*>(memory);
#pragma unroll
    for (int i = 0; i < kItems; i++) square[row(i) * kPitch + column()] = items[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; i++) items[i] = square[column() * kPitch + row(i)];
    __syncthreads();
  }

  __device__ void store(Out* data, const Access& access, const Vector<Out, kItems>& items) const {
    for_each_item(data, access, false, [&](int i, Out& item) { item = items[i]; });
  }
};

__global__ __launch_bounds__(kThreads) void add_transposed(const __grid_constant__ Job job) {
  Coordinates corner(job.layout, blockIdx.x);
  corner.along[0] *= kSide;
  corner.along[1] *= kSide;
  int width = int(min(job.layout.sizes[0] - corner.along[0], Index(kSide)));
  int height = int(min(job.layout.sizes[1] - corner.along[1], Index(kSide)));
  if (width == kSide && height == kSide) {
    sum_terms(Square<true>{corner, width, height}, job);
  } else {
    sum_terms(Square<false>{corner, width, height}, job);
  }
}

cudaError_t run(cudaStream_t stream, const Layout& layout, Term alpha, Out* out, const Terms<kCapacity>& terms) {
  int64_t squares = 1;
  for (const auto& count : layout.counts) squares *= count.value;
  constexpr int kSharedBytes = kSide * (kSide * kWidestTerm + 8);
  return launch<add_transposed>({squares, kThreads, kSharedBytes}, stream, make_job(layout, alpha, out, terms));
}

GPUPRIMS_EXPORT(run)
