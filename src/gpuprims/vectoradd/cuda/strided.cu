// Adds terms of any strides in one pass, walking the output in the order of its memory.
//
// Where the output allows it, a thread takes 16 bytes of it at a time, and reads each term as vectors too, or item by
// item if that term is broadcast or strided. Otherwise neighbouring threads take neighbouring items.
#include <gpuprims/memory.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
struct Number;
PARAMETERS
#include "terms.cuh"

enum Mode : Index {
  kFlat,    // laid out as the flat index
  kRows,    // each vector of the output is a vector here too
  kGather,  // anything else
};

constexpr int kWidth = kVectorBytes / sizeof(Out);
constexpr int kTileItems = kThreads * kVectors * kWidth;

struct Tile {
  static constexpr int kItems = kVectors * kWidth;
  const Layout& layout;
  Index begin;

  __device__ Index offset(const Access& access, Index flat) const { return Coordinates(layout, flat).offset(access); }

  template <class Items>
  __device__ void arrange(Items&, const Access&) const {}
};

// Where items may come one by one, narrow ones are unpacked as they arrive, and so each term waits for the last.
template <bool kMayGather>
struct VectorTile : Tile {
  __device__ Index flat(int vector) const { return begin + (vector * kThreads + threadIdx.x) * kWidth; }

  __device__ Index vector_offset(const Access& access, int vector) const {
    return kRank == 1 || access.mode == kFlat ? flat(vector) : offset(access, flat(vector));
  }

  template <class T>
  __device__ Vector<T, kItems> load(const T* data, const Access& access) const {
    Vector<T, kItems> items;
    if (kMayGather && access.mode == kGather) {
#pragma unroll
      for (int i = 0; i < kItems; i++) items[i] = data[offset(access, flat(i / kWidth) + i % kWidth)];
    } else {
#pragma unroll
      for (int vector = 0; vector < kVectors; vector++) {
        items.put(vector * kWidth, load_vector<kWidth>(data + vector_offset(access, vector)));
      }
    }
    return items;
  }

  __device__ void store(Out* data, const Access& access, const Vector<Out, kItems>& items) const {
#pragma unroll
    for (int vector = 0; vector < kVectors; vector++) {
      store_vector(data + vector_offset(access, vector), items.template part<kWidth>(vector * kWidth));
    }
  }
};

struct ItemTile : Tile {
  Index end;

  template <class T, class Visit>
  __device__ void for_each_item(T* data, const Access& access, Visit visit) const {
    if (access.mode == kFlat && begin + kTileItems <= end) {
      data += begin + threadIdx.x;
#pragma unroll
      for (int i = 0; i < kItems; i++) visit(i, data[i * kThreads]);
    } else {
#pragma unroll
      for (int i = 0; i < kItems; i++) {
        if (Index flat = begin + i * kThreads + threadIdx.x; flat < end) visit(i, data[offset(access, flat)]);
      }
    }
  }

  template <class T>
  __device__ Vector<T, kItems> load(const T* data, const Access& access) const {
    Vector<T, kItems> items;
    for_each_item(data, access, [&](int i, const T& item) { items[i] = item; });
    return items;
  }

  __device__ void store(Out* data, const Access& access, const Vector<Out, kItems>& items) const {
    for_each_item(data, access, [&](int i, Out& item) { item = items[i]; });
  }
};

template <bool kUsesVectors>
__global__ __launch_bounds__(kThreads) void add_strided(const __grid_constant__ Job job, Index items, bool gathers) {
  Tile tile{job.layout, Index(blockIdx.x) * kTileItems};
  if (kUsesVectors && tile.begin + kTileItems <= items) {
    sizeof(Out) > 2 || gathers ? sum_terms(VectorTile<true>{tile}, job) : sum_terms(VectorTile<false>{tile}, job);
  } else {
    sum_terms(ItemTile{tile, items}, job);
  }
}

cudaError_t run(cudaStream_t stream, const Layout& layout, Term alpha, Out* out, const Terms<kCapacity>& terms) {
  Job job = make_job(layout, alpha, out, terms);
  Index items = 1;
  for (Index size : layout.sizes) items *= size;

  bool uses_vectors = layout.out.mode != kGather && is_aligned(out);
  for (int term = 0; term < job.count; term++) {
    Index& mode = job.layout.terms[term].mode;
    if (mode == kGather || is_aligned(job.terms[term])) continue;
    uses_vectors &= mode != kFlat;
    if (mode == kRows) mode = kGather;
  }
  bool gathers =
      std::any_of(job.layout.terms, job.layout.terms + job.count, [](Access term) { return term.mode == kGather; });
  Grid grid{int64_t(ceil_div(items, kTileItems)), kThreads};
  return uses_vectors ? launch<add_strided<true>>(grid, stream, job, items, gathers)
                      : launch<add_strided<false>>(grid, stream, job, items, gathers);
}

GPUPRIMS_EXPORT(run)
