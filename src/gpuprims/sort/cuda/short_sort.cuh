// A team of threads sorts many short stretches at once, each padded to one power of two, with a network in registers.
// Shared memory turns coalesced accesses into runs for each thread.
#pragma once

#include "network.cuh"

constexpr int kLeastLengthBits = 2, kMostLengthBits = 9;
static_assert(1 << kMostLengthBits == kWarpItems);

struct alignas(kVectorBytes) Span {
  Index first_key, first;  // the input's keys may lie otherwise than all else
  uint32_t last;           // item
  Cargo first_position;
};

// How a team's consecutive accesses run over its stretches: along each, or across them where those are neighbours.
struct Walk {
  uint32_t span_shift, span_mask, item_shift, item_mask;

  __device__ Walk(int team_items, int length_bits, bool is_across) : item_mask((1 << length_bits) - 1) {
    uint32_t spans = team_items >> length_bits;
    span_shift = is_across ? 0 : length_bits, span_mask = spans - 1, item_shift = is_across ? __ffs(spans) - 1 : 0;
  }

  __device__ uint32_t span(uint32_t access) const { return access >> span_shift & span_mask; }
  __device__ uint32_t item(uint32_t access) const { return access >> item_shift & item_mask; }
};

template <int kTeam>
__device__ void sync_team() {
  kTeam == kWarpSize ? __syncwarp() : __syncthreads();
}

// The team is a warp or the block. Only the first `span_count` spans are read.
template <int kTeam, class Stride>
__device__ void sort_spans(const Order& order, const Arrays& from, const Arrays& to, const Span* spans, int span_count,
                           int length_bits, Stride key_stride, Stride stride, ItemTile tile) {
  uint32_t member = threadIdx.x % kTeam;
  // Calls `use(i, span, item, place in the tile)` for each of this thread's accesses.
  auto walk = [&](Stride step, auto use) {
    Walk walk(kTeam * kThreadItems, length_bits, step != 1);
#pragma unroll
    for (int i = 0; i < kThreadItems; i++) {
      uint32_t access = i * kTeam + member, span = walk.span(access), item = walk.item(access);
      use(i, spans[min(span, span_count - 1)], item, step == 1 ? access : span << length_bits | item);
    }
  };

  // Places past the last span repeat it, and padding repeats a span's last item, so no load needs a guard.
  Key keys[kThreadItems];
  walk(key_stride, [&](int i, Span span, uint32_t item, uint32_t) {
    keys[i] = order.encode(__ldg(from.keys + Index(span.first_key + min(item, span.last) * Index(key_stride))));
    keys[i] = item <= span.last ? keys[i] : kLargestKey;
  });
  walk(key_stride, [&](int i, Span, uint32_t item, uint32_t place) { tile.put(place, Item::of(keys[i], item)); });
  sync_team<kTeam>();

  ThreadItems items;
  tile.get_run<kThreadItems>(member * kThreadItems, items);
  sort_in_thread(items, 1 << length_bits);
  merge_threads<false>(items, 1 << length_bits);
  tile.put_run<kThreadItems>(member * kThreadItems, items);
  sync_team<kTeam>();

  // A repeated span writes the same values again. Gathers stay within a span, so they hit the cache.
  to.with_cargo([&](auto* sorted_cargo) {
    walk(stride, [&](int, Span span, uint32_t item, uint32_t place) {
      Item sorted = tile.get(place);
      Index at = span.first + item * Index(stride), source = min(sorted.place(), span.last);
      Bits bits =
          kCarries ? __ldg(from.keys + Index(span.first_key + source * Index(key_stride))) : order.decode(sorted.key());
      Cargo cargo = kCarriesPayload ? __ldg(from.narrow_cargo() + Index(span.first + source * Index(stride)))
                                    : span.first_position + source;
      if (item <= span.last && to.has_keys()) to.keys[at] = bits;
      if (item <= span.last && kCarries) sorted_cargo[at] = cargo;
    });
  });
}
