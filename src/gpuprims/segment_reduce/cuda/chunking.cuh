// The order in which a segment is reduced if its result must depend on its own items alone.
//
// The segment is cut into chunks, counted from its own start. A chunk is reduced serially. Then come the levels of a
// tree, also counted from the segment's start, whose nodes each reduce their children serially, in the wide operator.
#pragma once

#include "params.cuh"

namespace gpuprims::segment_reduce {

constexpr int kChunkItems = 64;  // a longer serial float32 sum would drift
constexpr int kFanInBits = 5, kFanIn = 1 << kFanInBits;
static_assert(kFanIn == kWarpSize);

template <class Config>
__device__ typename Config::State narrowed(const typename Config::WideVectorOperator::State& wide) {
  typename Config::State state;
#pragma unroll
  for (int i = 0; i < Config::kWidth; i++) state[i] = wide[i];
  return state;
}

}  // namespace gpuprims::segment_reduce
