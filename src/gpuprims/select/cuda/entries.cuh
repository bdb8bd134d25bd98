// A selection orders entries: | key | position : 32 |. No two of a row are equal, and their order is that of a stable
// sort, so ties need no care of their own.
//
// A source of entries has for_each(use), which deals them among the threads of a block in any order.
#pragma once

#include <gpuprims/key_order.cuh>
#include <gpuprims/memory.cuh>

namespace gpuprims::select {

constexpr int kPositionBits = 32;

// The type of an entry's key.
template <class Entry>
using KeyOf = std::conditional_t<(sizeof(Entry) > 8), uint64_t, uint32_t>;

template <class Bits>
using EntryOf = std::conditional_t<sizeof(Bits) == 8, unsigned __int128, uint64_t>;

template <class Entry>
__device__ int bit_length(Entry value) {
  if constexpr (sizeof(Entry) > 8) {
    if (value >> 64) return 64 + bit_length(uint64_t(value >> 64));
  }
  return 64 - __clzll(uint64_t(value));
}

// The entries that share all but their lowest `bits` bits with `low`.
template <class Entry>
struct Prefix {
  Entry low;
  int bits;

  __device__ static Prefix shared_by(Entry low, Entry high) {
    Prefix prefix{low, bit_length(low ^ high)};
    prefix.low &= ~prefix.mask();
    return prefix;
  }

  __device__ Entry mask() const { return bits ? ~Entry(0) >> (8 * sizeof(Entry) - bits) : 0; }
  __device__ Entry high() const { return low | mask(); }

  // One step of a radix select, by the next `digit_bits` bits.
  struct Digits {
    Entry low;
    int shift;
    uint32_t count;

    // Calls use(digit) if the entry has the prefix.
    template <class Use>
    __device__ void of(Entry entry, Use use) const {
      Entry digit = (entry ^ low) >> shift;
      if (digit < count) use(uint32_t(digit));
    }

    // Bits above those that the row's positions use are zero, and are skipped.
    __device__ Prefix with(uint32_t digit, int used_position_bits) const {
      return {low | Entry(digit) << shift, shift <= kPositionBits ? min(shift, used_position_bits) : shift};
    }
  };

  __device__ Digits next(int digit_bits) const { return {low, max(bits - digit_bits, 0), 1u << min(bits, digit_bits)}; }
};

// Entries with 32-bit keys as int64 numbers in the same order. Positions are spread over all of the low half, so that
// ties do not cluster, which would slow a sort.
struct PackedEntries {
  static constexpr uint64_t kSignBit = uint64_t(1) << 63, kKeyMask = ~uint64_t(0) << kPositionBits;
  int used_position_bits;  // at least 1

  __device__ int64_t pack(uint64_t entry) const {
    return ((entry & kKeyMask) | uint32_t(entry) << (kPositionBits - used_position_bits)) ^ kSignBit;
  }

  __device__ uint64_t unpack(int64_t number) const {
    return ((number ^ kSignBit) & kKeyMask) | uint32_t(number) >> (kPositionBits - used_position_bits);
  }
};

// The items [begin, end) of one row.
template <class Bits, bool kIsFloat>
struct RowEntries {
  using Order = KeyOrder<Bits, kIsFloat, true>;
  using Entry = EntryOf<Bits>;
  static constexpr int kWidth = kVectorBytes / sizeof(Bits), kAtOnce = sizeof(Bits) < 4 ? 2 : 4;

  Order order;
  const Bits* items;
  uint32_t begin, end;

  __device__ static Prefix<Entry> all() { return {0, 8 * sizeof(Bits) + kPositionBits}; }
  __device__ uint32_t size() const { return end - begin; }
  __device__ RowEntries part(uint32_t from, uint32_t to) const { return {order, items, begin + from, begin + to}; }
  __device__ Entry entry_of(Bits item, uint32_t at) const { return Entry(order.encode(item)) << kPositionBits | at; }
  __device__ Entry operator[](uint32_t i) const { return entry_of(__ldg(items + begin + i), begin + i); }

  __device__ bool is_nan(Entry entry) const {
    return kIsFloat && KeyOf<Entry>(entry >> kPositionBits) == KeyOf<Entry>(order.ceiling ^ order.inversion);
  }

  // Calls use(vector, position) for the aligned vectors, and use_loose(item, position) for the items at both ends.
  template <class Use, class UseLoose>
  __device__ void for_each_vector(Use use, UseLoose use_loose) const {
    uint32_t head = min(uint32_t(-reinterpret_cast<uintptr_t>(items + begin) % kVectorBytes / sizeof(Bits)), size());
    uint32_t vectors = (size() - head) / kWidth, body = begin + head;
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < vectors; first += kAtOnce * blockDim.x) {
      Vector<Bits, kWidth> loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++)
        loaded[i] = load_vector<kWidth>(items + body + min(first + i * blockDim.x, vectors - 1) * kWidth);
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        uint32_t vector = first + i * blockDim.x;
        if (vector >= vectors) break;
        use(loaded[i], body + vector * kWidth);
      }
    }
    if (threadIdx.x < size() - vectors * kWidth) {  // a block has threads enough for both loose ends
      uint32_t at = begin + threadIdx.x + (threadIdx.x < head ? 0 : vectors * kWidth);
      use_loose(items[at], at);
    }
  }

  // Calls use(item, position).
  template <class Use>
  __device__ void for_each_item(Use use) const {
    auto use_vector = [&](const Vector<Bits, kWidth>& vector, uint32_t at) {
#pragma unroll
      for (int i = 0; i < kWidth; i++) use(vector[i], at + i);
    };
    for_each_vector(use_vector, use);
  }

  template <class Use>
  __device__ void for_each(Use use) const {
    for_each_item([&](Bits item, uint32_t at) { use(entry_of(item, at)); });
  }
};

// Entries that an earlier kernel has listed.
template <class Entry>
struct ListedEntries {
  static constexpr int kAtOnce = 4;
  const Entry* entries;
  uint32_t count;

  __device__ uint32_t size() const { return count; }
  __device__ ListedEntries part(uint32_t from, uint32_t to) const { return {entries + from, to - from}; }
  __device__ Entry operator[](uint32_t i) const { return entries[i]; }

  template <class Use>
  __device__ void for_each(Use use) const {
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < count; first += kAtOnce * blockDim.x) {
      Entry loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) loaded[i] = entries[min(first + i * blockDim.x, count - 1)];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        if (first + i * blockDim.x < count) use(loaded[i]);
      }
    }
  }
};

}  // namespace gpuprims::select
