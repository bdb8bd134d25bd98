// Evaluates a formula of pointwise_case.py, reading and writing each item once.
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS

enum Formula { kPlain, kProduct, kDecay, kShare };

__device__ inline Out evaluate(Wide first, Wide second, Wide third) {
  if (kFormula == kPlain) return convert<Out>(first * second);
  if (kFormula == kProduct) return convert<Out>(first == 0 ? 0 : first * second);
  Wide difference = first - (second == -INFINITY ? 0 : second);
  return kFormula == kDecay ? convert<Out>(exp(double(difference))) : convert<Out>(exp(difference) * third);
}

__global__ __launch_bounds__(kThreads) void evaluate_all(int64_t count, int64_t shift, const In* firsts,
                                                         const In* seconds, const In* thirds, Out* output) {
  int64_t own = int64_t(blockIdx.x) * kThreads * kItems + threadIdx.x;
  In first[kItems], second[kItems], third[kItems];
#pragma unroll
  for (int i = 0; i < kItems; i++) {
    int64_t at = min(own + i * kThreads, count - 1);
    first[i] = firsts[clamp(at + shift, 0, count - 1)], second[i] = seconds[at];
    third[i] = kFormula == kShare ? thirds[at] : In();
  }
#pragma unroll
  for (int i = 0; i < kItems; i++) {
    if (own + i * kThreads < count)
      output[own + i * kThreads] = evaluate(convert<Wide>(first[i]), convert<Wide>(second[i]), convert<Wide>(third[i]));
  }
}

Answer run(cudaStream_t stream, int64_t count, int64_t shift, const In* firsts, const In* seconds, const In* thirds,
           Out* output) {
  return launch<evaluate_all>({ceil_div(count, kThreads * kItems), kThreads}, stream, count, shift, firsts, seconds,
                              thirds, output);
}

GPUPRIMS_EXPORT(run)
