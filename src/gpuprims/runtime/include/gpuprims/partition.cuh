// Gathers items by a small digit. The input is cut into pieces, one to a block, and read twice:
//
//   1. each block counts the digits of its piece into its row of a table;
//   2. once all have counted, `place` turns the table into the block's own cursors, and the block moves its
//      tiles: `rank` finds each item's slot in shared memory, `stage` puts an array's items there, and `emit` writes
//      each digit's items as one run.
//
// A write to part of a 32-byte sector costs several whole ones: on an H100, runs of 45 words take 1.8 times as long as
// aligned runs of 40. So a run ends at a sector's edge, and the rest waits in shared memory for the next tile.
//
// No block waits for another or touches a global atomic. With kStable, items of one digit keep their order. Without
// it, ranking is cheaper, their order may differ between runs, and the last digit is reserved for padding.
#pragma once

#include <gpuprims/block.cuh>

namespace gpuprims {

constexpr int kSectorBytes = 32;

// Extends the sign if `To` is signed.
template <class To, class From>
__device__ To widen(From value) {
  return std::is_signed_v<To> ? To(std::make_signed_t<From>(value)) : To(value);
}

// Lives in shared memory. kSector counts items, kDigits is a multiple of 4, and Index is a type that atomicAdd takes.
template <int kThreads, int kItems, int kDigits, int kSector, bool kStable, class Index>
struct Partition {
  using Hand = HandOf<kItems>;
  static constexpr int kTile = kThreads * kItems;
  static constexpr int kUsableDigits = kStable ? kDigits : kDigits - 1;
  static constexpr int kSlots = kTile + 2 * kDigits * (kSector - 1);
  static constexpr int kDigitsEach = ceil_div(kDigits, kThreads);

  // A digit has a counter for each warp, or for each quarter of the lanes so that equal digits collide less.
  static constexpr int kCopies = kStable ? (kThreads / kWarpSize) | 1 : 4;

  // Of one array, for each digit, the items that do not yet fill a sector.
  template <class T>
  using Waiting = Vector<T, kDigits * kSector>;

  // Where a digit's slots go in this tile.
  struct alignas(kVectorBytes) Run {
    Index shift, floor, ceiling;  // slot + shift is written if it lies in [floor, ceiling)
    uint32_t first_slot;          // of this tile's items; the sector's earlier slots are for those that waited
  };

  alignas(kVectorBytes) uint32_t counters[kDigits * kCopies];
  Run runs[kDigits];
  Index starts[kDigits + 1];  // where each digit's items of all pieces begin
  Index cursors[kDigits];
  Index of_warps[kWarpSize];
  uint32_t used_slots;
  std::conditional_t<kDigits <= 256, uint8_t, uint16_t> digits[kSlots / kSector];  // of each sector

  __device__ void start_count() {
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) counters[digit] = 0;
    __syncthreads();
  }

  template <class DigitOf>
  __device__ void count(const Hand& hand, DigitOf digit_of) {
    uint32_t own[kItems] = {};
    hand.for_all([&](int i) { own[i] = digit_of(i); });
    hand.for_padding([&](int i) { own[i] = kDigits; });
    hand.for_all([&](int i) { atomicAdd(counters + own[i], 1); });
  }

  __device__ void finish_count(uint32_t* row) {
    __syncthreads();
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) row[digit] = counters[digit];
  }

  // This block has row `own` of `pieces`; only the first `used_digits` occur. Ends with a barrier.
  __device__ void place(const uint32_t* table, int pieces, int own, int used_digits, Index begin) {
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) starts[digit] = cursors[digit] = 0;
    clear_turns();
    __syncthreads();
    int columns = ceil_div(used_digits, 4), bands = clamp(kThreads / columns, 1, pieces);
    for (int job = threadIdx.x; job < columns * bands; job += kThreads) {
      int first_digit = job % columns * 4;
      Index total[4] = {}, earlier[4] = {};
#pragma unroll 8
      for (int row = job / columns; row < pieces; row += bands) {
        auto counts = load_vector<4>(table + row * kDigits + first_digit);
#pragma unroll
        for (int i = 0; i < 4; i++) total[i] += counts[i], earlier[i] += row < own ? counts[i] : 0;
      }
#pragma unroll
      for (int i = 0; i < 4; i++) {
        atomicAdd(starts + first_digit + i, total[i]);
        atomicAdd(cursors + first_digit + i, earlier[i]);
      }
    }
    __syncthreads();

    Index sum = 0;
    for_own_digits([&](int digit) { sum += starts[digit]; });
    sum = begin + exclusive_sum_in_block(sum, of_warps);
    for_own_digits([&](int digit) {
      Index total = starts[digit];
      starts[digit] = sum;
      runs[digit].floor = cursors[digit] += sum;
      sum += total;
    });
    if (threadIdx.x == kThreads - 1) starts[kDigits] = sum;
    __syncthreads();
  }

  // Only the last tile of a piece may be short.
  template <class DigitOf>
  __device__ void rank(const Hand& hand, bool is_last_tile, DigitOf digit_of, uint32_t (&slots)[kItems]) {
    uint32_t* own = counters + (kStable ? warp_index() : lane_index() % kCopies);
    hand.for_all([&](int i) { slots[i] = digit_of(i); });
    hand.for_padding([&](int i) { slots[i] = kDigits - 1; });
    hand.for_all([&](int i) { slots[i] += take_turn(own + slots[i] * kCopies, slots[i]) << 16; });
    __syncthreads();
    lay_out_runs(-hand.count & (Hand::kWarpItems - 1), is_last_tile);
    uint32_t firsts[kItems] = {};
    hand.for_all([&](int i) { firsts[i] = own[(slots[i] & 0xffff) * kCopies]; });
    hand.for_all([&](int i) {
      uint32_t slot = firsts[i] + (slots[i] >> 16);
      if (slot % kSector == 0) digits[slot / kSector] = slots[i];
      slots[i] = slot;
    });
  }

  // `staged` is shared memory for kSlots, aligned for vectors.
  template <class T, class ItemOf>
  __device__ void stage(const Hand& hand, const uint32_t (&slots)[kItems], ItemOf item_of, const Waiting<T>& waiting,
                        T* staged) const {
    hand.for_all([&](int i) { staged[slots[i]] = T(item_of(i)); });
#pragma unroll
    for (int first = 0; first < kDigits * kSector && kSector > 1; first += kThreads) {
      uint32_t i = first + threadIdx.x, first_slot = i < kDigits * kSector ? runs[i / kSector].first_slot : 0;
      if (i % kSector < first_slot % kSector) staged[first_slot / kSector * kSector + i % kSector] = waiting[i];
    }
  }

  // Starts and ends with a barrier. The tile's last array also readies the counters for the next.
  template <class T, class Target>
  __device__ void emit(const T* staged, Waiting<T>& waiting, Target* target, bool is_last_tile, bool is_last_array) {
    constexpr int kEach = clamp<int>(kVectorBytes / sizeof(Target), 1, kSector);
    bool takes_vectors = is_aligned(target, kEach * sizeof(Target));
    __syncthreads();
    if (is_last_array) clear_turns();
#pragma unroll 1
    for (uint32_t slot = threadIdx.x * kEach, end = used_slots; slot < end; slot += kThreads * kEach) {
      uint32_t digit = digits[slot / kSector];
      auto items = load_vector<kEach>(staged + slot);
      Run run = load_vector<1>(runs + digit)[0];
      Index at = run.shift + slot;
      Vector<Target, kEach> written;
#pragma unroll
      for (int i = 0; i < kEach; i++) written[i] = widen<Target>(items[i]);
      if (at >= run.ceiling) {
        if (!is_last_tile) store_vector(waiting.items + digit * kSector + slot % kSector, items);
      } else if (takes_vectors && at >= run.floor && at + kEach <= run.ceiling) {
        store_vector(target + at, written);
      } else {
#pragma unroll
        for (int i = 0; i < kEach; i++) {
          if (at + i >= run.floor && at + i < run.ceiling) target[at + i] = written[i];
        }
      }
    }
    __syncthreads();
  }

 private:
  template <class Use>
  __device__ static void for_own_digits(Use use) {
#pragma unroll
    for (int i = 0; i < kDigitsEach; i++) {
      if (threadIdx.x * kDigitsEach + i < kDigits) use(threadIdx.x * kDigitsEach + i);
    }
  }

  __device__ void clear_turns() {
    for (int i = threadIdx.x; i < kDigits * kCopies / 4; i += kThreads) reinterpret_cast<uint4*>(counters)[i] = {};
  }

  // Gives each digit whole sectors, and turns its counters into their first slots. Ends with a barrier.
  __device__ void lay_out_runs(uint32_t padding, bool is_last_tile) {
    constexpr int kAtOnce = kStable ? 1 : 4;
    uint32_t totals[kDigitsEach] = {}, sizes[kDigitsEach] = {}, slot = 0;
    for_own_digits([&](int digit) {
      uint32_t& total = totals[digit % kDigitsEach];
#pragma unroll
      for (int copy = 0; copy < kCopies; copy += kAtOnce) {
        for (uint32_t count : load_vector<kAtOnce>(counters + digit * kCopies + copy).items) total += count;
      }
      bool has_work = total > 0 || (is_last_tile && cursors[digit] > runs[digit].floor);
      slot += sizes[digit % kDigitsEach] =
          has_work ? ceil_div(uint32_t(cursors[digit] % kSector) + total, kSector) * kSector : 0;
    });
    slot = exclusive_sum_in_block(slot, reinterpret_cast<uint32_t*>(of_warps));
    for_own_digits([&](int digit) {
      uint32_t size = sizes[digit % kDigitsEach], next = slot + uint32_t(cursors[digit] % kSector);
      Run& run = runs[digit];
      run.first_slot = size ? next : 0;
      if (size == 0) return;
      digits[slot / kSector] = digit;
      run.shift = cursors[digit] - next;
      Index end = cursors[digit] += totals[digit % kDigitsEach] - (digit == kDigits - 1 ? padding : 0);
      run.ceiling = is_last_tile ? end : end - end % kSector;
#pragma unroll
      for (int copy = 0; copy < kCopies; copy += kAtOnce) {
        auto counts = load_vector<kAtOnce>(counters + digit * kCopies + copy);
        for (uint32_t& counter : counts.items) {
          uint32_t count = counter;
          counter = next;
          next += count;
        }
        store_vector(counters + digit * kCopies + copy, counts);
      }
      slot += size;
    });
    if (threadIdx.x == kThreads - 1) used_slots = slot;
    __syncthreads();
  }

  // How many items took this counter before.
  __device__ static uint32_t take_turn(uint32_t* counter, uint32_t digit) {
    if constexpr (kStable) {
      uint32_t peers = lanes_with(digit), earlier = __popc(peers & ((1u << lane_index()) - 1)), taken = *counter;
      __syncwarp();
      if (earlier == 0) *counter = taken + __popc(peers);
      __syncwarp();
      return taken + earlier;
    } else {
      return atomicAdd(counter, 1);
    }
  }

  // A vote for each bit takes the same time on any data; __match_any_sync takes a step for each distinct value.
  __device__ static uint32_t lanes_with(uint32_t digit) {
    uint32_t peers = kAllLanes, minus_one = -blockDim.y;  // opaque, or the multiplication would be folded away
#pragma unroll
    for (uint32_t bit = 1; bit < kDigits; bit *= 2) {
#if __CUDA_ARCH__ >= 1000  // there, ptxas 13.0 runs out of predicates on the code below
      uint32_t own = digit / bit % 2, alike = __ballot_sync(kAllLanes, own) ^ (own - 1);
#else
      // In PTX, to negate by a multiplication: the votes and masks already fill the logic units.
      uint32_t alike;
      asm volatile(
          "{.reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0; vote.sync.ballot.b32 %0, set, -1;"
          "@!set mad.lo.s32 %0, %0, %3, %3;}"
          : "=&r"(alike)
          : "r"(digit), "r"(bit), "r"(minus_one));
#endif
      peers &= alike;
    }
    return peers;
  }
};

}  // namespace gpuprims
