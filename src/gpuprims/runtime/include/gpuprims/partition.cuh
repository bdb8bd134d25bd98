// Gathers items by a small digit. The input is cut into pieces, one to a block, and read twice:
//
//   1. each block counts the digits of its piece into its row of a table;
//   2. after a barrier across the grid, `place` turns the table into the block's own cursors, and the block moves its
//      tiles: `rank` orders one in shared memory, and `emit` writes each digit's items as one run.
//
// No block waits for another or touches a global atomic. With kStable, items of one digit keep their order. Without
// it, ranking is cheaper, their order may differ between runs, and the last digit is reserved for padding.
#pragma once

#include <gpuprims/block.cuh>

namespace gpuprims {

// Lives in shared memory. kDigits is a multiple of 4, and Index is unsigned or unsigned long long.
template <int kThreads, int kDigits, bool kStable, class Index>
struct Partition {
  static constexpr int kTile = kThreads * kThreadItems;
  static constexpr int kUsableDigits = kStable ? kDigits : kDigits - 1;

  // A digit has a counter for each warp, or for each eighth of the lanes so that equal digits collide less.
  static constexpr int kCopies = kStable ? (kThreads / kWarpSize) | 1 : 8;
  static constexpr int kCountersEach = ceil_div(kDigits * kCopies, 4 * kThreads) * 4;

  // The gaps keep runs of equal length from starting in one bank.
  static constexpr int kGapEvery = 128, kSlots = kTile + kTile / kGapEvery;
  static_assert(kThreads % kGapEvery == 0 && kDigits % 4 == 0);

  alignas(kVectorBytes) uint32_t counters[kCountersEach * kThreads];
  Index starts[kDigits + 1];  // where each digit's items of all pieces begin
  Index cursors[kDigits], shifts[kDigits];
  Index of_warps[kWarpSize];
  std::conditional_t<kDigits <= 256, uint8_t, uint16_t> digits[kSlots];

  __device__ void start_count() {
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) counters[digit] = 0;
    __syncthreads();
  }

  template <class DigitOf>
  __device__ void count(const Hand& hand, DigitOf digit_of) {
    uint32_t own[kThreadItems] = {};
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
    clear_counters<kCountersEach>(counters);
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

    constexpr int kEach = ceil_div(kDigits, kThreads);
    int first = threadIdx.x * kEach, last = min(first + kEach, kDigits);
    Index sum = 0;
    for (int digit = first; digit < last; digit++) sum += starts[digit];
    sum = begin + exclusive_sum_in_block(sum, of_warps);
    for (int digit = first; digit < last; digit++) {
      Index total = starts[digit];
      starts[digit] = sum;
      cursors[digit] += sum;
      sum += total;
    }
    if (threadIdx.x == kThreads - 1) starts[kDigits] = sum;
    __syncthreads();
  }

  // Gives each of a thread's items its slot in arrays of kSlots, which the caller fills before `emit`. Padding gets
  // slots too, behind the items. Only the last tile of a piece may be short.
  template <class DigitOf>
  __device__ void rank(const Hand& hand, DigitOf digit_of, uint32_t (&slots)[kThreadItems]) {
    uint32_t* own = counters + (kStable ? warp_index() : lane_index() % kCopies);
    hand.for_all([&](int i) { slots[i] = digit_of(i); });
    hand.for_padding([&](int i) { slots[i] = kDigits - 1; });
    hand.for_all([&](int i) { slots[i] += take_turn(own + slots[i] * kCopies, slots[i]) << 16; });
    __syncthreads();
    scan_counters<kCountersEach>(counters, reinterpret_cast<uint32_t*>(of_warps));
    hand.for_all([&](int i) {
      uint32_t digit = slots[i] & 0xffff;
      slots[i] = slot_of(own[digit * kCopies] + (slots[i] >> 16));
      digits[slots[i]] = digit;
    });
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) {
      uint32_t start = counters[digit * kCopies], end = digit + 1 < kDigits ? counters[(digit + 1) * kCopies] : kTile;
      shifts[digit] = cursors[digit] - start;
      cursors[digit] += end - start;
    }
  }

  // Calls `write(slot, destination)` for each item, between two barriers.
  template <class Write>
  __device__ void emit(int count, Write write) {
    __syncthreads();
    clear_counters<kCountersEach>(counters);
    auto emit_item = [&](uint32_t slot, uint32_t rank) { write(slot, Index(shifts[digits[slot]] + rank)); };
    if (count == kTile) {
#pragma unroll
      for (int i = 0; i < kThreadItems; i++) {
        emit_item(slot_of(threadIdx.x) + slot_of(i * kThreads), threadIdx.x + i * kThreads);
      }
    } else {
#pragma unroll 2
      for (int rank = threadIdx.x; rank < count; rank += kThreads) emit_item(slot_of(rank), rank);
    }
    __syncthreads();
  }

 private:
  __device__ static uint32_t slot_of(uint32_t rank) { return rank + rank / kGapEvery; }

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
    uint32_t peers = kAllLanes;
#pragma unroll
    for (uint32_t bit = 1; bit < kDigits; bit *= 2) {
      // In PTX, because the compiler would turn the predicate into a mask with two more instructions.
      asm volatile(
          "{.reg .pred set; .reg .b32 votes;"
          "and.b32 votes, %1, %2; setp.ne.u32 set, votes, 0; vote.sync.ballot.b32 votes, set, -1;"
          "@!set not.b32 votes, votes; and.b32 %0, %0, votes;}"
          : "+r"(peers)
          : "r"(digit), "r"(bit));
    }
    return peers;
  }
};

}  // namespace gpuprims
