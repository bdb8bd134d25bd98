// Stable sort with indices, by CUB's radix sort of (key, position) pairs.
//
// Items become unsigned keys in torch's order. For rows or segments, a second stable sort on the segment's number
// gathers each one again. The item's type is a run-time value, because each build of CUB takes several seconds.
#include <cub/device/device_radix_sort.cuh>
#include <gpuprims/offsets.cuh>

using namespace gpuprims;
PARAMETERS

struct Format {
  uint64_t bytes, sign, infinity /* zero for integers */, inversion /* all ones when descending */;

  // Calls `use` with a value of the unsigned type that is as wide as an item.
  template <class Use>
  __device__ void with_word(Use use) const {
    if (bytes == 1) use(uint8_t());
    if (bytes == 2) use(uint16_t());
    if (bytes == 4) use(uint32_t());
    if (bytes == 8 && sizeof(Key) == 8) use(Key());
  }

  // A float's key lies as far from the middle of the range as its magnitude says, so both zeros share one.
  __device__ Key encode(Key bits) const {
    Key middle = Key(sign), magnitude = bits & (middle - 1);
    Key key = !infinity                   ? bits ^ middle
              : magnitude > Key(infinity) ? middle + Key(infinity) + 1
              : bits & middle             ? middle - magnitude
                                          : middle + magnitude;
    return key ^ Key(inversion);
  }

  // False for zeros and NaNs, whose keys stand for several items.
  __device__ bool decode(Key key, Key& bits) const {
    Key middle = Key(sign);
    key ^= Key(inversion);
    bits = !infinity ? key ^ middle : key < middle ? middle | (middle - key) : key - middle;
    return !infinity || (key != middle && key <= middle + Key(infinity));
  }
};

struct Shape {
  int64_t rows, length, segment_bits, offset_count, offsets_are_wide, indices_are_wide;
  Format format;

  __host__ __device__ int64_t items() const { return rows * length; }
};

// Loads all of a thread's items before it uses any, to keep enough bytes in flight.
template <class Load, class Use>
__device__ void for_each_item(int64_t count, Load load, Use use) {
  int64_t first = int64_t(blockIdx.x) * kThreads * kItems + threadIdx.x;
  decltype(load(first)) loaded[kItems];
#pragma unroll
  for (int i = 0; i < kItems; i++) loaded[i] = load(min(first + i * kThreads, count - 1));
#pragma unroll
  for (int i = 0; i < kItems; i++) {
    if (first + i * kThreads < count) use(first + i * kThreads, loaded[i]);
  }
}

__global__ __launch_bounds__(kThreads) void encode_keys(Shape shape, const void* input, Key* keys,
                                                        Position* positions) {
  shape.format.with_word([&](auto word) {
    for_each_item(
        shape.items(), [&](int64_t i) { return static_cast<const decltype(word)*>(input)[i]; },
        [&](int64_t i, Key bits) {
          keys[i] = shape.format.encode(bits);
          positions[i] = Position(i);
        });
  });
}

__global__ __launch_bounds__(kThreads) void number_segments(Shape shape, Offsets offsets, const Position* positions,
                                                            Key* keys) {
  int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  for (int64_t i = thread; i < offsets.count; i += int64_t(gridDim.x) * kThreads) assert_offsets(offsets.is_valid(i));
#pragma unroll 1
  for (int64_t i = thread; i < shape.items(); i += int64_t(gridDim.x) * kThreads) {
    Position row = positions[i] / Position(shape.length);
    int64_t within = positions[i] - row * shape.length;
    int64_t passed = partition_point(int64_t(0), offsets.count, [&](int64_t at) { return offsets[at] <= within; });
    keys[i] = Key(row * (offsets.count + 1) + passed);
  }
}

__global__ __launch_bounds__(kThreads) void write_results(Shape shape, const Key* keys, const Position* positions,
                                                          const void* input, void* values, void* indices) {
  if (values) {
    shape.format.with_word([&](auto word) {
      using Word = decltype(word);
      auto gather = [&](int64_t i) { return static_cast<const Word*>(input)[positions[i]]; };
      auto write = [&](int64_t i, Key bits) { static_cast<Word*>(values)[i] = Word(bits); };
      if (shape.segment_bits) return for_each_item(shape.items(), gather, write);
      for_each_item(
          shape.items(), [&](int64_t i) { return keys[i]; },
          [&](int64_t i, Key key) {
            Key bits;
            write(i, shape.format.decode(key, bits) ? bits : gather(i));
          });
    });
  }
  if (!indices) return;
  for_each_item(
      shape.items(), [&](int64_t i) { return positions[i]; },
      [&](int64_t i, Position position) {
        if (shape.rows > 1) position %= Position(shape.length);
        if (shape.indices_are_wide) {
          static_cast<int64_t*>(indices)[i] = position;
        } else {
          static_cast<int32_t*>(indices)[i] = int32_t(position);
        }
      });
}

Answer run(cudaStream_t stream, const Shape& shape, Scratch scratch, const void* input, const void* offsets,
           void* values, void* indices) {
  int64_t count = shape.items();
  cub::DoubleBuffer<Key> keys(scratch.take<Key>(count), scratch.take<Key>(count));
  cub::DoubleBuffer<Position> positions(scratch.take<Position>(count), scratch.take<Position>(count));
  int key_bits = int(8 * shape.format.bytes), segment_bits = int(shape.segment_bits);
  size_t bytes = 0;
  auto radix_sort = [&](void* temporary, int bits) {
    return cub::DeviceRadixSort::SortPairs(temporary, bytes, keys, positions, Position(count), 0, bits, stream);
  };
  GPUPRIMS_TRY(radix_sort(nullptr, std::max(key_bits, segment_bits)));
  char* temporary = scratch.take<char>(bytes);
  if (scratch.is_query) return scratch.size();

  Grid grid{ceil_div(count, kThreads * kItems), kThreads};
  GPUPRIMS_TRY(launch<encode_keys>(grid, stream, shape, input, keys.Current(), positions.Current()));
  GPUPRIMS_TRY(radix_sort(temporary, key_bits));
  if (segment_bits) {
    Offsets boundaries{offsets, shape.offset_count, shape.offsets_are_wide != 0, shape.length};
    GPUPRIMS_TRY(launch<number_segments>(grid, stream, shape, boundaries, positions.Current(), keys.Current()));
    GPUPRIMS_TRY(radix_sort(temporary, segment_bits));
  }
  return launch<write_results>(grid, stream, shape, keys.Current(), positions.Current(), input, values, indices);
}

GPUPRIMS_EXPORT(run)
