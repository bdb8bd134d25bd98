// The top-p mask of each row: a radix select on sums of mass, in place of counts.
//
// Masses are fixed-point integers, so their sums are exact in any order. One read of the row finds the first digit, and
// a second lists the candidates that have it. The search goes on among those, until one entry is left at which the sum
// reaches p, and a third read writes the mask. If the candidates are too many, each digit reads the row again.
//
// With many rows, one block does all that for each. A few long rows are cut into slices, and each read is a launch:
// its blocks add their bins or candidates to the row's, and the last of them goes on. No block waits for another.
#include <cassert>
#include <gpuprims/block/reduce.cuh>
#include <gpuprims/device/clear.cuh>

#include "entries.cuh"

using namespace gpuprims;
using namespace gpuprims::select;
PARAMETERS

using Row = RowEntries<Bits, true>;
using Entry = Row::Entry;
using Real = std::conditional_t<sizeof(Bits) == 8, double, float>;
using Mass = unsigned __int128;

constexpr int kBinsEach = 4, kCandidatesEach = 32 / sizeof(Entry);  // for each thread
constexpr int kMaxCandidates = 16384;                               // of a row that has slices

struct TopPShape {
  int64_t rows, length, row_stride;
  int64_t slices;  // of a row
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

__device__ inline uint32_t block_candidates() { return blockDim.x * kCandidatesEach; }
__device__ inline Real value_of(Bits bits) { return convert<Real>(bit_cast<Value>(bits)); }

__device__ inline Real value_at(const Row::Order& order, Entry entry) {
  return value_of(order.decode(KeyOf<Entry>(entry >> kPositionBits)));
}

// Once it is done, the entries up to the prefix's highest are kept.
struct Search {
  Prefix<Entry> prefix;
  Mass before;  // of the entries below the prefix
  // The first digit passes over smaller items, since in a row that sums to 1 the others reach p. If not, it is
  // repeated.
  Real negligible;
  bool is_done;

  __device__ static Search start(double p, int64_t length) {
    return {Row::all(), 0, Real((1 - p) / double(length)), !(p > 0) || isinf(p)};
  }

  __device__ bool has_digit() const { return prefix.bits < Row::all().bits; }
  __device__ auto digits() const { return prefix.next(31 - __clz(blockDim.x * kBinsEach)); }

  // Calls use(entry, value) for all the entries with the prefix, and few others. A bound that is NaN rules out none.
  template <class Use>
  __device__ void for_each_near(const Row& row, Use use) const {
    Real highest = has_digit() ? value_at(row.order, prefix.low) : NAN;
    Real lowest = has_digit() ? value_at(row.order, prefix.high()) : negligible;
    row.for_each_item([&](Bits item, uint32_t at) {
      if (Real value = value_of(item); !((value < lowest) | (value > highest))) use(row.entry_of(item, at), value);
    });
  }

  // Sums the masses of the next digit over `for_each(use)`. All threads must call it. Ends with __syncthreads().
  template <class ForEach>
  __device__ void sum_masses(ForEach for_each, const FixedPoint& fixed, Bins bins) const {
    clear_counters<kBinsEach * Bins::kArrays>(bins.memory);
    __syncthreads();
    // A thread adds up its own runs of one digit, or the atomics of a row of ties would all queue at one bin.
    Mass run = 0;
    uint32_t run_digit = 0, run_items = 0;
    auto end_run = [&, counts = has_digit()] {  // the first digit seldom isolates an item
      bins.add(run_digit, run);
      if (counts) atomicAdd(&bins.count(run_digit), run_items);
      run = 0, run_items = 0;
    };
    for_each([&, next = digits()](Entry entry, Real value) {
      next.of(entry, [&](uint32_t digit) {
        if (run_items && digit != run_digit) end_run();
        run_digit = digit, run += fixed(value), run_items++;
      });
    });
    if (run_items) end_run();
    __syncthreads();
  }

  __device__ void sum_masses(const Row& row, const FixedPoint& fixed, Bins bins) const {
    sum_masses([&](auto use) { for_each_near(row, use); }, fixed, bins);
  }

  // Returns their number, or more than fit. All threads must call it, and only once.
  __device__ uint32_t list_candidates(const Row& row, Entry* list) const {
    __shared__ uint32_t count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    bool is_full = false;
    for_each_near(row, [&](Entry entry, Real) {
      if (is_full || (entry & ~prefix.mask()) != prefix.low) return;
      uint32_t slot = atomicAdd(&count, 1);
      is_full = slot >= block_candidates();
      if (!is_full) list[slot] = entry;
    });
    __syncthreads();
    return count;
  }

  // All threads must call it.
  __device__ void finish_among(ListedEntries<Entry> list, const Row::Order& order, const FixedPoint& fixed, Bins bins,
                               int64_t length) {
    while (!is_done) {
      sum_masses([&](auto use) { list.for_each([&](Entry entry) { use(entry, value_at(order, entry)); }); }, fixed,
                 bins);
      pick_digit(bins, fixed(fixed.p), length);
    }
  }

  // Takes the digit in which the sum reaches `wanted`. All threads must call it.
  __device__ void pick_digit(Bins bins, Mass wanted, int64_t length) {
    __shared__ Mass warp_totals[kWarpSize], found_before;
    __shared__ uint32_t found_digit;
    __shared__ bool is_alone;
    uint32_t own = threadIdx.x * kBinsEach;
    Mass total = 0;
#pragma unroll
    for (int i = 0; i < kBinsEach; i++) total += bins.mass(own + i);
    Mass earlier = before + exclusive_sum_in_block(total, warp_totals);
    bool has_found = false;
#pragma unroll
    for (int i = 0; i < kBinsEach; earlier += bins.mass(own + i++)) {
      if (earlier < wanted && wanted <= earlier + bins.mass(own + i))
        found_before = earlier, found_digit = own + i, is_alone = bins.count(own + i) == 1, has_found = true;
    }
    if (!__syncthreads_or(has_found)) {
      is_done = has_digit() || !(negligible > 0), negligible = 0;  // if so, the whole row sums to less than p
      return;
    }
    prefix = digits().with(found_digit, bit_length(uint64_t(length - 1))), before = found_before;
    is_done = is_alone || prefix.bits == 0;
  }
};

struct TopPParams {
  Row::Order order;
  TopPShape shape;
  const Bits* probs;
  const double* limits;  // for each row, or null
  double limit;
  Bool* mask;
  // For each row, if it has slices. The counts start as zeros, and those of bins and finished slices are left so.
  Search* searches;
  Entry* candidates;
  uint32_t *bins, *finished, *candidate_counts;

  __device__ uint32_t row_index() const { return blockIdx.x / uint32_t(shape.slices); }
  __device__ double p() const { return limits ? limits[row_index()] : limit; }

  __device__ Row own_slice() const {
    uint32_t length = uint32_t(shape.length), slices = uint32_t(shape.slices), size = ceil_div(length, slices);
    uint32_t begin = min(blockIdx.x % slices * size, length);
    return {order, probs + row_index() * shape.row_stride, begin, min(begin + size, length)};
  }
};

extern __shared__ __align__(16) uint32_t shared_bins[];  // and then the block's candidates

__device__ inline Entry* shared_candidates() {
  return reinterpret_cast<Entry*>(shared_bins + blockDim.x * kBinsEach * Bins::kArrays);
}

// Whether the row's other slices have finished, in which case their writes are visible. All threads must call it.
__device__ inline bool is_last_slice(const TopPParams& params) {
  uint32_t last = uint32_t(params.shape.slices - 1);
  __threadfence();
  __syncthreads();
  bool is_last = __syncthreads_or(threadIdx.x == 0 && atomicInc(params.finished + params.row_index(), last) == last);
  __threadfence();
  return is_last;
}

__global__ __launch_bounds__(kMaxThreads) void search_in_slices(const __grid_constant__ TopPParams params,
                                                                bool is_first) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  uint32_t row = params.row_index();
  Search search = is_first ? Search::start(params.p(), params.shape.length) : params.searches[row];
  if (search.is_done) {
    if (is_first && threadIdx.x == 0) params.searches[row] = search;
    return;
  }
  FixedPoint fixed(params.p());
  Bins own{shared_bins}, of_row{params.bins + row * blockDim.x * kBinsEach * Bins::kArrays};
  search.sum_masses(params.own_slice(), fixed, own);
  for (uint32_t bin = threadIdx.x; bin < blockDim.x * kBinsEach; bin += blockDim.x) {
    of_row.add(bin, own.mass(bin));
    if (own.count(bin)) atomicAdd(&of_row.count(bin), own.count(bin));
  }
  if (!is_last_slice(params)) return;
#pragma unroll
  for (int i = 0; i < Bins::kArrays; i++) {
    uint32_t at = i * blockDim.x + threadIdx.x;
    reinterpret_cast<uint4*>(own.memory)[at] = __ldcg(reinterpret_cast<uint4*>(of_row.memory) + at);
    reinterpret_cast<uint4*>(of_row.memory)[at] = {};
  }
  __syncthreads();
  search.pick_digit(own, fixed(fixed.p), params.shape.length);
  if (threadIdx.x == 0) params.searches[row] = search;
}

__global__ __launch_bounds__(kMaxThreads) void search_among_candidates(const __grid_constant__ TopPParams params) {
  __shared__ uint32_t first;
  let_next_kernel_start();
  wait_for_previous_kernel();
  uint32_t row = params.row_index();
  Search search = params.searches[row];
  if (search.is_done || !search.has_digit()) return;
  Entry* list = params.candidates + row * kMaxCandidates;
  uint32_t count = search.list_candidates(params.own_slice(), shared_candidates());
  count = count <= block_candidates() ? count : kMaxCandidates + 1;
  if (threadIdx.x == 0) first = atomicAdd(params.candidate_counts + row, count);
  __syncthreads();
  if (first + count <= kMaxCandidates) {
    for (uint32_t at = threadIdx.x; at < count; at += blockDim.x) list[first + at] = shared_candidates()[at];
  }
  if (!is_last_slice(params)) return;
  count = __ldcg(params.candidate_counts + row);
  if (count > kMaxCandidates) return;
  search.finish_among({list, count}, params.order, FixedPoint(params.p()), {shared_bins}, params.shape.length);
  if (threadIdx.x == 0) params.searches[row] = search;
}

// All threads must call it.
__device__ inline Search search_whole_row(const Row& row, double p) {
  Search search = Search::start(p, row.size());
  FixedPoint fixed(p);
  for (bool has_listed = false; !search.is_done;) {
    if (search.has_digit() && !has_listed) {
      has_listed = true;
      if (uint32_t count = search.list_candidates(row, shared_candidates()); count <= block_candidates())
        search.finish_among({shared_candidates(), count}, row.order, fixed, {shared_bins}, row.size());
    } else {
      search.sum_masses(row, fixed, {shared_bins});
      search.pick_digit({shared_bins}, fixed(p), row.size());
    }
  }
  return search;
}

__global__ __launch_bounds__(kMaxThreads) void mask_top_p(const __grid_constant__ TopPParams params) {
  const TopPShape& shape = params.shape;
  wait_for_previous_kernel();
  Row row = params.own_slice();
  double p = params.p();
  Search search = shape.slices > 1 ? params.searches[params.row_index()] : search_whole_row(row, p);

  int64_t inner = shape.by_inner.value, outer = shape.by_inner.divide(params.row_index());
  Bool* own = params.mask + outer * (shape.length - 1) * inner + params.row_index();
  bool is_valid = p == p;
  auto is_kept = [&, last = search.prefix.high()](Bits item, uint32_t at) {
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

Status run(cudaStream_t stream, const Row::Order& order, const TopPShape& shape, int threads, Scratch scratch,
           const Bits* probs, const double* limits, TensorOrScalar limit, Bool* mask) {
  bool has_slices = shape.slices > 1;
  int row_words = threads * kBinsEach * Bins::kArrays;
  int64_t rows = has_slices ? shape.rows : 0, zeroed = rows * (row_words + 2) / 2;
  TopPParams params{order, shape, probs, limits, limit.as<double>(), mask, scratch.take<Search>(rows)};
  params.candidates = scratch.take<Entry>(rows * kMaxCandidates);
  params.bins = reinterpret_cast<uint32_t*>(scratch.take<uint64_t>(zeroed));
  params.finished = params.bins + rows * row_words, params.candidate_counts = params.finished + rows;
  if (scratch.is_query) return scratch.size();

  int shared_bytes = row_words * int(sizeof(uint32_t)) + threads * kCandidatesEach * int(sizeof(Entry));
  Grid grid{shape.rows * shape.slices, threads, shared_bytes, has_slices};
  if (has_slices) {
    GPUPRIMS_TRY(clear(stream, params.bins, zeroed));
    GPUPRIMS_TRY(launch<search_in_slices>(grid, stream, params, true));
    GPUPRIMS_TRY(launch<search_among_candidates>(grid, stream, params));
    // As many digits as any row can need. A row that is done leaves these launches at once.
    int digit_bits = __builtin_ctz(threads * kBinsEach), position_bits = 64 - __builtin_clzll(shape.length - 1);
    int key_digits = ceil_div(8 * int(sizeof(Bits)), digit_bits);
    for (int digit = 0; digit < key_digits + ceil_div(position_bits, digit_bits); digit++)
      GPUPRIMS_TRY(launch<search_in_slices>(grid, stream, params, false));
  }
  return launch<mask_top_p>(grid, stream, params);
}
