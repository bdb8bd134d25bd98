// What every sort kernel shares: the order of keys, and where items come from and go to.
//
// A unit declares Bits, the unsigned type as wide as a key, and what travels with a key: its position if
// kCarriesPositions, or a payload if kCarriesPayload, either of type Cargo. Whether keys are signed or descending is a
// run-time value, so that one build serves them all. With kNarrows, the caller's keys are int64 and Bits holds their
// low half.
#pragma once

#include <gpuprims/block.cuh>

constexpr bool kCarries = kCarriesPositions || kCarriesPayload;

constexpr int kThreadItems = 16;  // of the sorts within a block
using Hand = HandOf<kThreadItems>;
constexpr int kWarpItems = Hand::kWarpItems;

using Key = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
constexpr Key kLargestKey = Bits(~Bits(0));

// Maps a key's bits to an unsigned integer that ascends in the wanted order.
//
// Negative floats are reflected, and -inf lands on 0, so negative NaNs wrap round to the top. With cargo, both zeros
// share a key, and all NaNs share the ceiling. Without it no tie can show, so the map loses nothing. Every
// true bool takes the ceiling, whatever its byte.
struct Order {
  uint64_t inversion, bias, mirror, ceiling;
  static constexpr Key kLastPositive = kLargestKey >> 1;

  __device__ Key encode(Key key) const {
    if (kIsFloat) key = Bits(key > kLastPositive ? Key(mirror) - key : key + Key(bias));
    return ((kIsFloat && kCarries) || sizeof(Bits) == 1 ? min(key, Key(ceiling)) : key) ^ Key(inversion);
  }

  __device__ bool is_shared(Key key) const {
    key ^= Key(inversion);
    return kIsFloat && kCarries && (key == Key(ceiling) || key == Key(bias));
  }

  __device__ Bits decode(Key key) const {
    key ^= Key(inversion);
    if (!kIsFloat) return Bits(key);
    Bits bits = Bits(key - Key(bias));
    return bits > kLastPositive ? Bits(Key(mirror) - key) : bits;
  }
};

// A key and its place in a block's tile. With cargo no two are equal, so any way of sorting them is stable.
struct Item {
  static constexpr int kWords = kCarries ? sizeof(Bits) / 4 + 1 : sizeof(Key) / 4;
  static constexpr bool kIsPacked = kCarries && kWords == 1;
  uint32_t words[kWords];  // the least significant first

  __device__ static Item of(Key key, uint32_t place) {
    if constexpr (kIsPacked) return {{uint32_t(key) << 16 | place}};
    Item item{{place}};
    memcpy(item.words + kWords - sizeof(Key) / 4, &key, sizeof(Key));
    return item;
  }

  __device__ Key key() const {
    Key key;
    memcpy(&key, words + kWords - sizeof(Key) / 4, sizeof(Key));
    return kIsPacked ? key >> 16 : key;
  }

  __device__ uint32_t place() const { return kIsPacked ? words[0] & 0xffff : words[0]; }

  __device__ bool operator<(const Item& other) const { return number() < other.number(); }

 private:
  using Number =
      std::conditional_t<kWords == 1, uint32_t, std::conditional_t<kWords == 2, uint64_t, unsigned __int128>>;

  __device__ Number number() const {
    Number number = 0;
    memcpy(&number, words, sizeof(words));
    return number;
  }
};

// A stride that the compiler knows.
struct Adjacent {
  Adjacent() = default;
  __device__ explicit Adjacent(int64_t) {}
  __device__ constexpr operator int() const { return 1; }
};

// Keys and cargo in global memory. As a target, it may lack keys; as a source, it may lack positions.
struct Arrays {
  Bits* keys;
  void* cargo;
  bool has_wide_positions;  // int64, as in the caller's indices
  bool has_wide_keys;

  __device__ Cargo* narrow_cargo() const { return static_cast<Cargo*>(cargo); }

  __device__ bool has_keys() const { return !kCarriesPositions || keys; }

  // These call `use` with a pointer of the type that is stored.
  template <class Use>
  __device__ void with_keys(Use use) const {
    if constexpr (kNarrows) {
      if (has_wide_keys) return use(reinterpret_cast<int64_t*>(keys));
    }
    use(keys);
  }

  template <class Use>
  __device__ void with_cargo(Use use) const {
    if constexpr (kCarriesPositions) {
      if (has_wide_positions) return use(static_cast<uint64_t*>(cargo));
    }
    use(narrow_cargo());
  }
};

// The rows of an [outer, length, inner] sort. Only the input keys may have other than contiguous strides.
struct Rows {
  int64_t count, length;
  Divisor<uint64_t> inner;
  int64_t outer_stride, item_stride, inner_stride;

  struct Start {
    int64_t of_keys, of_others;
  };

  __device__ Start start(int64_t row) const {
    int64_t outer = inner.divide(row), column = row - outer * inner.value;
    return {outer * outer_stride + column * inner_stride, outer * length * int64_t(inner.value) + column};
  }
};
