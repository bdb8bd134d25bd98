// Sums weights as integers, so that the order of addition cannot matter. Reads the input twice.
//
// The first pass finds each bin's largest exponent. The second adds each weight as a 56-bit multiple of a unit that is
// 2^-55 of that power of two, so each loses less than 2^-55 of its own bin's largest weight. The third rounds once.
// Blocks gather their share in shared memory when the bins fit there.
#include <gpuprims/clear.cuh>
#include <gpuprims/memory.cuh>
#include <gpuprims/numeric.cuh>

using namespace gpuprims;
PARAMETERS
#include "walk.cuh"

constexpr int kFractionBits = 52, kGuardBits = 3, kBias = 1023, kLimbBits = 28, kRoundThreads = 256;
constexpr uint32_t kNonfinite = 0x7ff;
constexpr int64_t kLimbMask = (1 << kLimbBits) - 1;
enum Infinities { kPositive = 1, kNegative = 2, kBoth = 3 };

// The sum is high * 2^28 + low, which holds 2^35 weights. In a bin with inf or NaN, low holds Infinities instead.
struct Limbs {
  unsigned long long low, high;

  __device__ void add(int64_t more_low, int64_t more_high) {
    if (more_low) atomicAdd(&low, more_low);
    if (more_high) atomicAdd(&high, more_high);
  }
};

struct Job {
  Shape shape;
  const Value* values;
  const Weight* weights;
  uint32_t* exponents;  // of float64, biased
  Limbs* sums;
};

__device__ uint32_t exponent_of(double weight) { return max(uint32_t(__double2hiint(weight)) >> 20 & kNonfinite, 1u); }

__device__ int64_t to_units(double weight, uint32_t bin_exponent) {
  uint32_t exponent = exponent_of(weight);
  // Taking exponent - 1 from the field leaves the leading 1 of a normal number, and a subnormal as it is.
  int64_t significand = __double_as_longlong(fabs(weight)) - (int64_t(exponent - 1) << kFractionBits);
  int64_t units = significand << kGuardBits >> min(bin_exponent - exponent, 63u);
  return __double2hiint(weight) < 0 ? -units : units;
}

__device__ void raise_to(uint32_t* largest, uint32_t exponent) {
  if (*static_cast<volatile uint32_t*>(largest) < exponent) atomicMax(largest, exponent);
}

__global__ __launch_bounds__(kThreads, kBlocksToFit<kThreads>) void find_exponents(const __grid_constant__ Job job) {
  extern __shared__ uint32_t memory[];
  const Shape& shape = job.shape;
  uint32_t* exponents = job.exponents + shape.row() * shape.bins;
  if (kOnChip) clear_shared(memory, shape);
  if (!kOnChip) wait_for_previous_kernel();
  for_each_item(shape, job.values, job.weights, [&](Value value, Weight weight) {
    if (!shape.has_bin(value)) return;
    uint32_t* largest = kOnChip ? memory + (int(value) << shape.copy_bits) + shape.own_copy() : exponents + value;
    raise_to(largest, exponent_of(convert<double>(weight)));
  });
  if (!kOnChip) return;
  __syncthreads();

  wait_for_previous_kernel();
  for (int bin = threadIdx.x; bin < shape.bins; bin += kThreads) {
    uint32_t largest = 0;
    for_each_copy(shape, bin, [&](int slot) { largest = max(largest, memory[slot]); });
    raise_to(exponents + bin, largest);
  }
}

// Shared memory has native atomics for 32 bits only, so a sum there is three words, `pitch` apart, with carries.
__device__ void add_to_words(uint32_t* words, int pitch, int64_t units) {
  for (int word = 0; word < 3 && units; word++) {
    uint32_t addend = uint32_t(units);
    bool carries = addend && atomicAdd(words + word * pitch, addend) + addend < addend;
    units = (units >> 32) + carries;
  }
}

__global__ __launch_bounds__(kThreads, kBlocksToFit<kThreads>) void add_weights(const __grid_constant__ Job job) {
  extern __shared__ uint32_t memory[];
  const Shape& shape = job.shape;
  const uint32_t* exponents = job.exponents + shape.row() * shape.bins;
  Limbs* sums = job.sums + shape.row() * shape.bins;
  int pitch = kOnChip ? int(shape.bins) << shape.copy_bits : 0;
  uint32_t* exponent_copies = memory + 3 * pitch;
  if (kOnChip) {
    clear_shared(memory, shape);
    for (int slot = threadIdx.x; slot < pitch; slot += kThreads)
      exponent_copies[slot] = exponents[slot >> shape.copy_bits];
    __syncthreads();
  }

  for_each_item(shape, job.values, job.weights, [&](Value value, Weight raw_weight) {
    if (!shape.has_bin(value)) return;
    double weight = convert<double>(raw_weight);
    int slot = kOnChip ? (int(value) << shape.copy_bits) + shape.own_copy() : 0;
    uint32_t exponent = kOnChip ? exponent_copies[slot] : exponents[value];
    if (exponent == kNonfinite) {
      if (!isfinite(weight)) atomicOr(&sums[value].low, isnan(weight) ? kBoth : weight > 0 ? kPositive : kNegative);
    } else if (int64_t units = to_units(weight, exponent); kOnChip) {
      add_to_words(memory + slot, pitch, units);
    } else {
      sums[value].add(units & kLimbMask, units >> kLimbBits);
    }
  });
  if (!kOnChip) return;
  __syncthreads();

  for (int bin = threadIdx.x; bin < shape.bins; bin += kThreads) {
    int64_t low = 0, upper = 0;
    for_each_copy(shape, bin, [&](int slot) {
      low += memory[slot];
      upper += int64_t(uint64_t(memory[2 * pitch + slot]) << 32 | memory[pitch + slot]);
    });
    sums[bin].add(low & kLimbMask, upper * (1 << (32 - kLimbBits)) + (low >> kLimbBits));
  }
}

__global__ __launch_bounds__(kRoundThreads) void round_sums(const __grid_constant__ Job job, Out* output) {
  int64_t bin = int64_t(blockIdx.x) * kRoundThreads + threadIdx.x;
  if (bin >= job.shape.rows * job.shape.bins) return;
  int64_t low = job.sums[bin].low, high = job.sums[bin].high + (low >> kLimbBits);
  if (job.exponents[bin] == kNonfinite) {
    output[bin] = low == kBoth ? NAN : low == kPositive ? INFINITY : -INFINITY;
    return;
  }
  // Both parts are exact in float64, so their sum rounds once.
  constexpr int kSplit = kFractionBits + 1 - kLimbBits;
  int64_t top = high >> kSplit, rest = (high & ((1 << kSplit) - 1)) << kLimbBits | (low & kLimbMask);
  double units = fma(double(top), double(int64_t(1) << (kSplit + kLimbBits)), double(rest));
  output[bin] = Out(scalbn(units, int(job.exponents[bin]) - kBias - kFractionBits - kGuardBits));
}

Answer run(cudaStream_t stream, const Shape& shape, Scratch scratch, const Value* values, const Weight* weights,
           Out* output) {
  int64_t bins = shape.rows * shape.bins;
  Job job{shape, values, weights, scratch.take<uint32_t>(bins), scratch.take<Limbs>(bins)};
  if (scratch.is_query) return scratch.size();
  GPUPRIMS_TRY(clear(stream, scratch.base, scratch.used / sizeof(uint64_t)));
  GPUPRIMS_TRY(launch<find_exponents>(shape.grid(true), stream, job));
  GPUPRIMS_TRY(launch<add_weights>(shape.grid(false), stream, job));
  return launch<round_sums>({ceil_div(bins, kRoundThreads), kRoundThreads}, stream, job, output);
}

GPUPRIMS_EXPORT(run)
