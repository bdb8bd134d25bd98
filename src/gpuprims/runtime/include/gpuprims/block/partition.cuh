// A block's part in a multisplit, the partition by a small digit that is one pass of a radix sort. The input is cut
// into slices, one for each block, and read twice:
//
//   1. Each block counts the digits of its slice into its row of a table.
//   2. Once all have counted, `scan_counts` turns the table into the block's own cursors, and the block scatters its
//      tiles: `rank` finds each item's slot in shared memory, `stage` puts an array's items there, and `store` writes
//      each digit's items as one run.
//
// A write to part of a 32-byte sector costs several whole ones: on an H100, runs of 45 words take 1.8 times as long as
// aligned runs of 40. So the scatter uses software write-combining: a run ends at a sector's edge, and the rest stays
// in a buffer in shared memory for the next tile.
//
// No block waits for another or uses a global atomic. With kStable, items of one digit keep their order. Without it,
// ranking is cheaper, their order may differ between runs, and the last digit is reserved for padding.
#pragma once

#include <gpuprims/block/reduce.cuh>
#include <gpuprims/block/tile.cuh>

namespace gpuprims {

// It lives in shared memory, and all threads must call each method. A sector has kSector items, kDigits is a multiple
// of 4, and Index is a type that atomicAdd takes.
template <int kThreads, int kItems, int kDigits, int kSector, bool kStable, class Index>
struct Partition {
  using Tile = WarpStripedTile<kItems>;
  static constexpr int kTileItems = kThreads * kItems;
  static constexpr int kUsableDigits = kStable ? kDigits : kDigits - 1;
  static constexpr int kSlots = kTileItems + 2 * kDigits * (kSector - 1);
  static constexpr int kDigitsPerThread = ceil_div(kDigits, kThreads);

  // A digit has a counter for each warp, or for each quarter of the lanes so that equal digits collide less.
  static constexpr int kCopies = kStable ? (kThreads / kWarpSize) | 1 : 4;

  // For each digit, the items of one array that do not yet fill a sector.
  template <class T>
  using WriteBuffer = Vector<T, kDigits * kSector>;

  // Where a digit's slots go in this tile.
  struct alignas(kVectorBytes) DigitRun {
    Index shift, floor, ceiling;  // slot + shift is written if it lies in [floor, ceiling)
    uint32_t first_slot;          // of this tile's items; the sector's earlier slots are for the buffered ones
  };

  alignas(kVectorBytes) uint32_t counters[kDigits * kCopies];
  DigitRun runs[kDigits];
  Index starts[kDigits + 1];  // where each digit's items of all slices begin
  Index cursors[kDigits];     // where this block's next item of each digit goes
  Index warp_totals[kWarpSize];
  uint32_t used_slots;
  std::conditional_t<kDigits <= 256, uint8_t, uint16_t> digits[kSlots / kSector];  // of each sector

  __device__ void start_count() {
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) counters[digit] = 0;
    __syncthreads();
  }

  template <class DigitOf>
  __device__ void count(const Tile& tile, DigitOf digit_of) {
    uint32_t own[kItems] = {};
    tile.for_all([&](int i) { own[i] = digit_of(i); });
    tile.for_padding([&](int i) { own[i] = kDigits; });
    tile.for_all([&](int i) { atomicAdd(counters + own[i], 1); });
  }

  __device__ void finish_count(uint32_t* row) {
    __syncthreads();
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) row[digit] = counters[digit];
  }

  // The table has a row for each of `slices`, and this block's is `own`. Only the first `used_digits` occur, and the
  // output starts at `begin`. Ends with __syncthreads().
  __device__ void scan_counts(const uint32_t* table, int slices, int own, int used_digits, Index begin) {
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) starts[digit] = cursors[digit] = 0;
    clear_ranks();
    __syncthreads();
    int columns = ceil_div(used_digits, 4), row_step = clamp(kThreads / columns, 1, slices);
    for (int task = threadIdx.x; task < columns * row_step; task += kThreads) {
      int first_digit = task % columns * 4;
      Index total[4] = {}, earlier[4] = {};
#pragma unroll 8
      for (int row = task / columns; row < slices; row += row_step) {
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
    sum = begin + exclusive_sum_in_block(sum, warp_totals);
    for_own_digits([&](int digit) {
      Index total = starts[digit];
      starts[digit] = sum;
      runs[digit].floor = cursors[digit] += sum;
      sum += total;
    });
    if (threadIdx.x == kThreads - 1) starts[kDigits] = sum;
    __syncthreads();
  }

  // Only the last tile of a slice may be short.
  template <class DigitOf>
  __device__ void rank(const Tile& tile, bool is_last_tile, DigitOf digit_of, uint32_t (&slots)[kItems]) {
    uint32_t* own = counters + (kStable ? warp_index() : lane_index() % kCopies);
    tile.for_all([&](int i) { slots[i] = digit_of(i); });
    tile.for_padding([&](int i) { slots[i] = kDigits - 1; });
    tile.for_all([&](int i) { slots[i] += next_rank(own + slots[i] * kCopies, slots[i]) << 16; });
    __syncthreads();
    lay_out_runs(-tile.count & (Tile::kWarpItems - 1), is_last_tile);
    uint32_t firsts[kItems] = {};
    tile.for_all([&](int i) { firsts[i] = own[(slots[i] & 0xffff) * kCopies]; });
    tile.for_all([&](int i) {
      uint32_t slot = firsts[i] + (slots[i] >> 16);
      if (slot % kSector == 0) digits[slot / kSector] = slots[i];
      slots[i] = slot;
    });
  }

  // `staged` is shared memory for kSlots, aligned for vectors.
  template <class T, class ItemOf>
  __device__ void stage(const Tile& tile, const uint32_t (&slots)[kItems], ItemOf item_of, const WriteBuffer<T>& buffer,
                        T* staged) const {
    tile.for_all([&](int i) { staged[slots[i]] = T(item_of(i)); });
#pragma unroll
    for (int first = 0; first < kDigits * kSector && kSector > 1; first += kThreads) {
      uint32_t i = first + threadIdx.x, first_slot = i < kDigits * kSector ? runs[i / kSector].first_slot : 0;
      if (i % kSector < first_slot % kSector) staged[first_slot / kSector * kSector + i % kSector] = buffer[i];
    }
  }

  // Starts and ends with __syncthreads(). The tile's last array also clears the counters for the next tile.
  template <class T, class Target>
  __device__ void store(const T* staged, WriteBuffer<T>& buffer, Target* target, bool is_last_tile,
                        bool is_last_array) {
    constexpr int kVectorItems = clamp<int>(kVectorBytes / sizeof(Target), 1, kSector);
    bool takes_vectors = is_aligned(target, kVectorItems * sizeof(Target));
    __syncthreads();
    if (is_last_array) clear_ranks();
#pragma unroll 1
    for (uint32_t slot = threadIdx.x * kVectorItems, end = used_slots; slot < end; slot += kThreads * kVectorItems) {
      uint32_t digit = digits[slot / kSector];
      auto items = load_vector<kVectorItems>(staged + slot);
      DigitRun run = load_vector<1>(runs + digit)[0];
      Index at = run.shift + slot;
      Vector<Target, kVectorItems> written;
#pragma unroll
      for (int i = 0; i < kVectorItems; i++) written[i] = widen<Target>(items[i]);
      if (at >= run.ceiling) {
        if (!is_last_tile) store_vector(buffer.items + digit * kSector + slot % kSector, items);
      } else if (takes_vectors && at >= run.floor && at + kVectorItems <= run.ceiling) {
        store_vector(target + at, written);
      } else {
#pragma unroll
        for (int i = 0; i < kVectorItems; i++) {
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
    for (int i = 0; i < kDigitsPerThread; i++) {
      if (threadIdx.x * kDigitsPerThread + i < kDigits) use(threadIdx.x * kDigitsPerThread + i);
    }
  }

  __device__ void clear_ranks() {
    for (int i = threadIdx.x; i < kDigits * kCopies / 4; i += kThreads) reinterpret_cast<uint4*>(counters)[i] = {};
  }

  // Gives each digit whole sectors, and turns its counters into their first slots. Ends with __syncthreads().
  __device__ void lay_out_runs(uint32_t padding, bool is_last_tile) {
    constexpr int kAtOnce = kStable ? 1 : 4;
    uint32_t totals[kDigitsPerThread] = {}, sizes[kDigitsPerThread] = {}, slot = 0;
    for_own_digits([&](int digit) {
      uint32_t& total = totals[digit % kDigitsPerThread];
#pragma unroll
      for (int copy = 0; copy < kCopies; copy += kAtOnce) {
        for (uint32_t count : load_vector<kAtOnce>(counters + digit * kCopies + copy).items) total += count;
      }
      bool has_work = total > 0 || (is_last_tile && cursors[digit] > runs[digit].floor);
      slot += sizes[digit % kDigitsPerThread] =
          has_work ? ceil_div(uint32_t(cursors[digit] % kSector) + total, kSector) * kSector : 0;
    });
    slot = exclusive_sum_in_block(slot, reinterpret_cast<uint32_t*>(warp_totals));
    for_own_digits([&](int digit) {
      uint32_t size = sizes[digit % kDigitsPerThread], next = slot + uint32_t(cursors[digit] % kSector);
      DigitRun& run = runs[digit];
      run.first_slot = size ? next : 0;
      if (size == 0) return;
      digits[slot / kSector] = digit;
      run.shift = cursors[digit] - next;
      Index end = cursors[digit] += totals[digit % kDigitsPerThread] - (digit == kDigits - 1 ? padding : 0);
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

  // Increments the counter, and returns how many items did so before this one.
  __device__ static uint32_t next_rank(uint32_t* counter, uint32_t digit) {
    if constexpr (kStable) {
      uint32_t peers = match_any(digit), earlier = __popc(peers & ((1u << lane_index()) - 1)), taken = *counter;
      __syncwarp();
      if (earlier == 0) *counter = taken + __popc(peers);
      __syncwarp();
      return taken + earlier;
    } else {
      return atomicAdd(counter, 1);
    }
  }

  // The lanes that have this digit. A ballot for each bit takes the same time on any data, where __match_any_sync takes
  // a step for each distinct value.
  __device__ static uint32_t match_any(uint32_t digit) {
    uint32_t peers = kAllLanes, minus_one = -blockDim.y;  // opaque, or the multiplication would be folded away
#pragma unroll
    for (uint32_t bit = 1; bit < kDigits; bit *= 2) {
#if __CUDA_ARCH__ >= 1000  // there, ptxas 13.0 runs out of predicates on the code below
      uint32_t own = digit / bit % 2, alike = __ballot_sync(kAllLanes, own) ^ (own - 1);
#else
      // In PTX, to negate by a multiplication: the ballots and masks already fill the logic units.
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
