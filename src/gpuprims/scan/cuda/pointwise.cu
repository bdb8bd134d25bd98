// An elementwise kernel for the formulas of scan/pointwise.py. It reads and writes each item once.
#include <gpuprims/numeric.cuh>

using namespace gpuprims;

template <class T>
__device__ T zero_if_minus_infinity(T total) {
  return total == -INFINITY ? 0 : total;
}

struct Multiply {
  template <class T>
  __device__ static T evaluate(T first, T second, T) {
    return first * second;
  }
};

struct Product {
  template <class T>
  __device__ static T evaluate(T before, T after, T) {
    return before == 0 ? 0 : before * after;
  }
};

struct Decay {
  template <class T>
  __device__ static double evaluate(T previous, T total, T) {
    return exp(double(previous - zero_if_minus_infinity(total)));
  }
};

struct SoftmaxWeighted {
  template <class T>
  __device__ static T evaluate(T item, T total, T decayed) {
    return exp(item - zero_if_minus_infinity(total)) * decayed;
  }
};

PARAMETERS

__global__ __launch_bounds__(kThreads) void evaluate_all(int64_t count, int64_t shift, const In* firsts,
                                                         const In* seconds, const In* thirds, Out* output) {
  int64_t own = int64_t(blockIdx.x) * kThreads * kItems + threadIdx.x;
  In first[kItems], second[kItems], third[kItems];
#pragma unroll
  for (int i = 0; i < kItems; i++) {
    int64_t at = min(own + i * kThreads, count - 1);
    first[i] = firsts[clamp(at + shift, 0, count - 1)], second[i] = seconds[at];
    third[i] = kHasThird ? thirds[at] : In();
  }
#pragma unroll
  for (int i = 0; i < kItems; i++) {
    if (own + i * kThreads < count)
      output[own + i * kThreads] =
          convert<Out>(Formula::evaluate(convert<Wide>(first[i]), convert<Wide>(second[i]), convert<Wide>(third[i])));
  }
}

Status run(cudaStream_t stream, int64_t count, int64_t shift, const In* firsts, const In* seconds, const In* thirds,
           Out* output) {
  return launch<evaluate_all>({ceil_div(count, kThreads * kItems), kThreads}, stream, count, shift, firsts, seconds,
                              thirds, output);
}
