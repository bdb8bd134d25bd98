// One thread's serial reduction of some of a segment's items, for kernels that find those items by themselves.
#pragma once

#include "items.cuh"

namespace gpuprims::segment_reduce {

// A range of positions, or of a list of positions.
struct Members {
  int begin, end;
  const uint16_t* list;  // or null

  __device__ int position(int at) const { return list ? list[at] : at; }
};

__device__ inline Members between_offsets(const Offsets& offsets, int64_t slot, bool checks) {
  int64_t first = offsets.raw(slot), last = offsets.raw(slot + 1);
  if (checks) assert_offsets(0 <= first && first <= last && last <= offsets.length);
  int begin = int(clamp(first, 0, offsets.length));
  return {begin, int(clamp(last, begin, offsets.length))};
}

template <class Config, int kAtOnce, bool kIsAligned, bool kGathers, class Source>
__device__ typename Config::State reduce_in_batches(const Source& source, const typename Source::Column& column,
                                                    const Members& members) {
  auto state = Config::VectorOperator::identity();
#pragma unroll 1
  for (int first = members.begin; first < members.end; first += kAtOnce) {
    auto position = [&](int i) { return members.position(min(first + i, members.end - 1)); };
    int64_t rows[kAtOnce];
    typename Source::Column::Loaded loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) rows[i] = kGathers ? source.gather[position(i)] : position(i);
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) loaded[i] = column.template load<kIsAligned>(rows[i], position(i), 0);
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (first + i < members.end) state = Config::VectorOperator::combine(state, column.lift(loaded[i], position(i)));
    }
  }
  return state;
}

// With kAtOnce rows in flight.
template <class Config, int kAtOnce, class Source>
__device__ typename Config::State reduce_members(const Source& source, const typename Source::Column& column,
                                                 const Members& members) {
  auto reduce = [&](auto gathers) {
    // A misaligned row is several loads.
    constexpr int kMisaligned = ceil_div(kAtOnce, Config::kWidth);
    return source.has_aligned_vectors()
               ? reduce_in_batches<Config, kAtOnce, true, gathers()>(source, column, members)
               : reduce_in_batches<Config, kMisaligned, false, gathers()>(source, column, members);
  };
  return source.gather.data ? reduce(std::true_type()) : reduce(std::false_type());
}

}  // namespace gpuprims::segment_reduce
