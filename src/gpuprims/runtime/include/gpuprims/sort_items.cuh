// The items of the warp and block sorts, as they lie in registers, in shared memory and in global memory.
#pragma once

#include <gpuprims/key_order.cuh>
#include <gpuprims/memory.cuh>

namespace gpuprims {

constexpr int kSortItemsPerThread = 16, kSortItemsPerWarp = kSortItemsPerThread * kWarpSize;

// A key and, with kHasPlace, its place in the tile before the sort. The places break all ties, so any way of sorting
// such items is stable.
template <class Key, int kKeyBytes, bool kHasPlace>
struct SortItem {
  static constexpr int kWords = kHasPlace ? kKeyBytes / 4 + 1 : sizeof(Key) / 4;
  static constexpr bool kIsPacked = kHasPlace && kWords == 1;  // as | key : 16 | place : 16 |
  uint32_t words[kWords];                                      // the least significant first

  __device__ static SortItem of(Key key, uint32_t place) {
    if constexpr (kIsPacked) return {{uint32_t(key) << 16 | place}};
    SortItem item{{place}};
    memcpy(item.words + kWords - sizeof(Key) / 4, &key, sizeof(Key));
    return item;
  }

  __device__ Key key() const {
    Key key;
    memcpy(&key, words + kWords - sizeof(Key) / 4, sizeof(Key));
    return kIsPacked ? key >> 16 : key;
  }

  __device__ uint32_t place() const { return kIsPacked ? words[0] & 0xffff : words[0]; }

  __device__ bool operator<(const SortItem& other) const { return number() < other.number(); }

 private:
  using Number =
      std::conditional_t<kWords == 1, uint32_t, std::conditional_t<kWords == 2, uint64_t, unsigned __int128>>;

  __device__ Number number() const {
    Number number = 0;
    memcpy(&number, words, sizeof(words));
    return number;
  }
};

// Items in shared memory, in rows of 32. A row stores its items' first words, then their second words, and so on. Its
// padding keeps both striped accesses and vector accesses to a thread's run free of bank conflicts.
template <class Item>
struct SharedItems {
  static constexpr int kRowWords = Item::kWords * kWarpSize + 4;
  uint32_t* words;

  __host__ __device__ static constexpr int bytes(int items) { return items / kWarpSize * kRowWords * 4; }

  __device__ uint32_t* at(uint32_t place) const { return words + place + place / kWarpSize * (kRowWords - kWarpSize); }

  __device__ void put(uint32_t place, const Item& item) const {
#pragma unroll
    for (int word = 0; word < Item::kWords; word++) at(place)[word * kWarpSize] = item.words[word];
  }

  // The item that lies `rows` rows after `place`.
  __device__ Item get(uint32_t place, int rows = 0) const {
    Item item;
#pragma unroll
    for (int word = 0; word < Item::kWords; word++) item.words[word] = at(place)[rows * kRowWords + word * kWarpSize];
    return item;
  }

  // A run of consecutive items must start at a multiple of its length.
  template <int kCount>
  __device__ void get_run(uint32_t place, Item* items) const {
#pragma unroll
    for (int word = 0; word < Item::kWords; word++) {
      auto run = load_vector<kCount>(at(place) + word * kWarpSize);
#pragma unroll
      for (int i = 0; i < kCount; i++) items[i].words[word] = run[i];
    }
  }

  template <int kCount>
  __device__ void put_run(uint32_t place, const Item* items) const {
#pragma unroll
    for (int word = 0; word < Item::kWords; word++) {
      Vector<uint32_t, kCount> run;
#pragma unroll
      for (int i = 0; i < kCount; i++) run[i] = items[i].words[word];
      store_vector(at(place) + word * kWarpSize, run);
    }
  }
};

// What moves with each key: nothing, its position in the input, or an item of a second input.
enum class ValueKind { kNone, kPositions, kPayload };

// The types of one sort. Bits and Value are the unsigned types as wide as a key and a value. With kNarrows, the
// caller's keys are int64, and Bits holds their low half.
template <class Bits_, bool kIsFloat, class Value_, ValueKind kValueKind, bool kNarrows_ = false>
struct SortTraits {
  static constexpr bool kHasValues = kValueKind != ValueKind::kNone;
  static constexpr bool kHasPositions = kValueKind == ValueKind::kPositions;
  static constexpr bool kHasPayload = kValueKind == ValueKind::kPayload;
  static constexpr bool kNarrows = kNarrows_;

  using Bits = Bits_;
  using Value = Value_;
  using Order = KeyOrder<Bits, kIsFloat, kHasValues>;  // only values can show the order of ties
  using Key = typename Order::Key;
  using Item = SortItem<Key, sizeof(Bits), kHasValues>;

  // Keys and values in global memory. A sort with positions may have a source without values, which it then generates,
  // and a target without keys.
  struct Arrays {
    Bits* keys;
    void* values;
    bool has_wide_positions;  // they are stored as int64, whatever Value is
    bool has_wide_keys;       // they are stored as int64, in a sort that narrows

    __device__ Value* narrow_values() const { return static_cast<Value*>(values); }

    __device__ bool has_keys() const { return !kHasPositions || keys; }

    // These two call `use` with a pointer to the type that is stored.
    template <class Use>
    __device__ void with_keys(Use use) const {
      if constexpr (kNarrows) {
        if (has_wide_keys) return use(reinterpret_cast<int64_t*>(keys));
      }
      use(keys);
    }

    template <class Use>
    __device__ void with_values(Use use) const {
      if constexpr (kHasPositions) {
        if (has_wide_positions) return use(static_cast<uint64_t*>(values));
      }
      use(narrow_values());
    }
  };
};

// Takes the place of an int64_t stride that is known at compile time to be 1.
struct UnitStride {
  UnitStride() = default;
  __device__ explicit UnitStride(int64_t) {}
  __device__ constexpr operator int() const { return 1; }
};

}  // namespace gpuprims
