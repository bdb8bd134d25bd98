// The top-p mask of each row by one block: a radix select on sums of mass, in place of counts.
//
// Masses are fixed-point integers, so their sums are exact in any order. The block reads its row once for each digit,
// until one entry is left at which the sum reaches p, and once more to write the mask. No block waits for another.
#include <cassert>
#include <gpuprims/block/reduce.cuh>

#include "entries.cuh"

using namespace gpuprims;
using namespace gpuprims::select;
PARAMETERS

using Row = RowEntries<Bits, true>;
using Entry = Row::Entry;
using Real = std::conditional_t<sizeof(Bits) == 8, double, float>;
using Mass = unsigned __int128;

constexpr int kBinsEach = 4;  // for each thread

struct TopPShape {
  int64_t rows, length, row_stride;
  Divisor<uint64_t> by_inner;
};

// Shared memory has no fast 64-bit atomics, so a sum is three words with carries. Each word, and the count, has an
// array of its own, so that bins spread over all the banks.
struct Bins {
  static constexpr int kWords = 3, kArrays = kWords + 1;
  uint32_t* memory;

  __device__ uint32_t& word(int i, uint32_t bin) const { return memory[i * kBinsEach * blockDim.x + bin]; }
  __device__ uint32_t& count(uint32_t bin) const { return word(kWords, bin); }

  __device__ void add(uint32_t bin, Mass mass) const {
#pragma unroll
    for (int i = 0; i < kWords; i++) {
      uint32_t part = uint32_t(mass);
      mass = (mass >> 32) + (part && atomicAdd(&word(i, bin), part) > ~part);
    }
  }

  __device__ Mass mass(uint32_t bin) const {
    return Mass(word(2, bin)) << 64 | uint64_t(word(1, bin)) << 32 | word(0, bin);
  }
};

// Counts in units of 2^-63 times the power of two above p. An item of p or more ends the set whatever its size.
struct FixedPoint {
  double p, scales[2];  // the scale of a tiny p is beyond one double

  __device__ explicit FixedPoint(double p) : p(p) {
    int exponent;
    frexp(p, &exponent);
    scales[0] = ldexp(1.0, (63 - exponent) / 2), scales[1] = ldexp(1.0, 63 - exponent - (63 - exponent) / 2);
  }

  __device__ uint64_t operator()(double item) const { return __double2ull_rn(fmin(item, p) * scales[0] * scales[1]); }
};

__device__ inline Real value_of(Bits bits) { return convert<Real>(bit_cast<Value>(bits)); }

// The last entry that is kept, or one past all. All threads must call it.
__device__ inline Entry find_last_kept(const Row& row, double p, Bins bins) {
  __shared__ Mass warp_totals[kWarpSize], found_before;
  __shared__ uint32_t found_digit;
  __shared__ bool is_alone;
  FixedPoint fixed(p);
  int digit_bits = 31 - __clz(blockDim.x * kBinsEach), position_bits = bit_length(uint64_t(row.size() - 1));
  Mass wanted = fixed(p), before = 0;
  uint32_t own = threadIdx.x * kBinsEach;
  for (Prefix<Entry> prefix = Row::all();;) {
    auto digits = prefix.next(digit_bits);
    clear_counters<kBinsEach * Bins::kArrays>(bins.memory);
    __syncthreads();
    if (threadIdx.x == 0) found_digit = digits.count;
    // A thread adds up its own runs of one digit, or the atomics of a row of ties would all queue at one bin.
    Mass run = 0;
    uint32_t run_digit = 0, run_items = 0;
    bool counts = prefix.bits < Row::all().bits;  // the first digit takes every item, and seldom isolates one
    auto end_run = [&] {
      bins.add(run_digit, run);
      if (counts) atomicAdd(&bins.count(run_digit), run_items);
      run = 0, run_items = 0;
    };
    row.for_each_item([&](Bits item, uint32_t at) {
      digits.of(row.entry_of(item, at), [&](uint32_t digit) {
        if (run_items && digit != run_digit) end_run();
        run_digit = digit, run += fixed(value_of(item)), run_items++;
      });
    });
    if (run_items) end_run();
    __syncthreads();

    Mass total = 0;
#pragma unroll
    for (int i = 0; i < kBinsEach; i++) total += bins.mass(own + i);
    Mass earlier = before + exclusive_sum_in_block(total, warp_totals);
#pragma unroll
    for (int i = 0; i < kBinsEach; earlier += bins.mass(own + i++)) {
      if (earlier < wanted && wanted <= earlier + bins.mass(own + i))
        found_before = earlier, found_digit = own + i, is_alone = bins.count(own + i) == 1;
    }
    __syncthreads();
    if (found_digit == digits.count) return ~Entry(0);  // the whole row sums to less than p
    prefix = digits.with(found_digit, position_bits), before = found_before;
    if (is_alone || prefix.bits == 0) return prefix.high();
  }
}

__global__ __launch_bounds__(kMaxThreads) void mask_top_p(const Row::Order order, const TopPShape shape,
                                                          const Bits* probs, const double* limits, double limit,
                                                          Bool* mask) {
  extern __shared__ __align__(16) char memory[];
  Row row{order, probs + blockIdx.x * shape.row_stride, 0, uint32_t(shape.length)};
  double p = limits ? limits[blockIdx.x] : limit;
  Entry last = p > 0 && !isinf(p) ? find_last_kept(row, p, {reinterpret_cast<uint32_t*>(memory)}) : ~Entry(0);

  int64_t inner = shape.by_inner.value, outer = shape.by_inner.divide(blockIdx.x);
  Bool* own = mask + outer * (shape.length - 1) * inner + blockIdx.x;
  bool is_valid = p == p;
  auto is_kept = [&](Bits item, uint32_t at) {
    is_valid &= value_of(item) >= 0;
    return p > 0 && row.entry_of(item, at) <= last;
  };
  auto mask_vector = [&](const Vector<Bits, Row::kWidth>& items, uint32_t at) {
    Vector<Bool, Row::kWidth> flags;
#pragma unroll
    for (int i = 0; i < Row::kWidth; i++) flags[i] = is_kept(items[i], at + i);
    if (inner == 1 && is_aligned(own + at, sizeof(flags))) return store_vector(own + at, flags);
#pragma unroll
    for (int i = 0; i < Row::kWidth; i++) own[(at + i) * inner] = flags[i];
  };
  row.for_each_vector(mask_vector, [&](Bits item, uint32_t at) { own[at * inner] = is_kept(item, at); });
  assert(is_valid && "probs must not be negative or NaN, and p must not be NaN");
}

Status run(cudaStream_t stream, const Row::Order& order, const TopPShape& shape, int threads, const Bits* probs,
           const double* limits, TensorOrScalar limit, Bool* mask) {
  return launch<mask_top_p>({shape.rows, threads, threads * kBinsEach * Bins::kArrays * int(sizeof(uint32_t))}, stream,
                            order, shape, probs, limits, limit.as<double>(), mask);
}
