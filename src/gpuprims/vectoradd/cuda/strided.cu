// A vectorised elementwise sum of terms with any strides. It takes one pass, in the order of the output's memory.
//
// Where the output allows it, a thread writes 16-byte vectors. It reads a term in vectors too, or gathers its items if
// the term is broadcast or strided. Otherwise neighbouring threads take neighbouring items. strided.py defines the
// access modes.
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

constexpr int kWidth = kVectorBytes / sizeof(Out);
constexpr int kTileItems = kThreads * kVectors * kWidth;

struct Tile {
  static constexpr int kItems = kVectors * kWidth;
  const Layout& layout;
  Index begin;

  __device__ Index offset(const Access& access, Index flat) const {
    return Coordinates(layout.extents, flat).offset(access);
  }

  template <class Items>
  __device__ void exchange(Items&, const Access&) const {}
};

// A full tile, accessed in vectors. Code that can gather unpacks narrow items as they arrive, which makes each term's
// loads wait for those before. So narrow types also have a variant without it.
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

// A tile in the striped arrangement, accessed one item at a time. It may be partial.
struct StripedTile : Tile {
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
__global__ __launch_bounds__(kThreads) void add_strided(const __grid_constant__ SumParams params, Index items,
                                                        bool gathers) {
  Tile tile{params.layout, Index(blockIdx.x) * kTileItems};
  if (kUsesVectors && tile.begin + kTileItems <= items) {
    sizeof(Out) > 2 || gathers ? sum_terms<First, Rest>(VectorTile<true>{tile}, params)
                               : sum_terms<First, Rest>(VectorTile<false>{tile}, params);
  } else {
    sum_terms<First, Rest>(StripedTile{tile, items}, params);
  }
}

cudaError_t run(cudaStream_t stream, const Layout& layout, TensorOrScalar alpha, Out* out,
                const VarArgs<kMaxTerms>& terms) {
  SumParams params = SumParams::make(layout, alpha, out, terms);
  Index items = 1;
  for (Index size : layout.sizes) items *= size;

  // The modes follow from the strides. Alignment depends on the addresses, so it is checked at each launch.
  bool uses_vectors = layout.out.mode != kGather && is_aligned(out);
  for (int term = 0; term < params.count; term++) {
    Index& mode = params.layout.terms[term].mode;
    if (mode == kGather || is_aligned(params.terms[term])) continue;
    uses_vectors &= mode != kFlat;
    if (mode == kVectorRows) mode = kGather;
  }
  bool gathers = std::any_of(params.layout.terms, params.layout.terms + params.count,
                             [](Access term) { return term.mode == kGather; });
  Grid grid{int64_t(ceil_div(items, kTileItems)), kThreads};
  return uses_vectors ? launch<add_strided<true>>(grid, stream, params, items, gathers)
                      : launch<add_strided<false>>(grid, stream, params, items, gathers);
}
