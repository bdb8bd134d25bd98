// Items of several parts, each of which lies in an array of its own. The overloads here let the scan kernels treat such
// a structure of arrays as one array of Tuples.
#pragma once

#include <gpuprims/block/box.cuh>

#include "warp_tile.cuh"

namespace gpuprims::scan {

template <class... Parts>
struct Tuple {};

template <class First, class... Rest>
struct Tuple<First, Rest...> {
  First first;
  Tuple<Rest...> rest;
};

template <class Last>
struct Tuple<Last> {
  Last first;
};

template <int kPart, class Whole>
__host__ __device__ auto& get(Whole& tuple) {
  if constexpr (kPart == 0) {
    return tuple.first;
  } else {
    return get<kPart - 1>(tuple.rest);
  }
}

template <class First, class... Rest>
__host__ __device__ Tuple<First, Rest...> tuple_of(First first, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return {first};
  } else {
    return {first, tuple_of(rest...)};
  }
}

// A pointer to each part's array.
template <class... Parts>
struct Arrays {
  static constexpr int kTensors = sizeof...(Parts);  // binding.cuh fills `addresses` from a tuple of that many
  void* addresses[kTensors];

  // Calls visit(the part's number as a constant, its pointer, the bytes of the earlier parts of an item).
  template <int kPart = 0, int kEarlierBytes = 0, class Visit>
  __host__ __device__ void for_each(Visit visit) const {
    if constexpr (kPart < kTensors) {
      using Part = std::tuple_element_t<kPart, std::tuple<Parts...>>;
      visit(std::integral_constant<int, kPart>(), static_cast<Part*>(addresses[kPart]), kEarlierBytes);
      for_each<kPart + 1, kEarlierBytes + sizeof(Part)>(visit);
    }
  }

  template <class Part>
  __host__ __device__ Part* like(int part, Part*) const {
    return static_cast<Part*>(addresses[part]);
  }

  __device__ Arrays operator+(int64_t items) const {
    Arrays moved;
    for_each([&](auto part, auto* array, int) { moved.addresses[part] = array + items; });
    return moved;
  }

  struct Reference {
    Arrays at;

    __device__ operator Tuple<Parts...>() const {
      Tuple<Parts...> item;
      at.for_each([&](auto part, auto* array, int) { get<decltype(part)::value>(item) = *array; });
      return item;
    }

    __device__ void operator=(Tuple<Parts...> item) const {
      at.for_each([&](auto part, auto* array, int) { *array = get<decltype(part)::value>(item); });
    }
  };

  __device__ Reference operator[](int i) const { return {*this + i}; }
};

template <class T>
struct Layout {
  using Source = const T*;
  using Target = T*;
  static constexpr int kBytes = sizeof(T), kNarrowest = sizeof(T), kArrays = 1;
};

template <class... Parts>
struct Layout<Tuple<Parts...>> {
  using Source = Arrays<Parts...>;
  using Target = Source;
  static constexpr int kBytes = (sizeof(Parts) + ...), kNarrowest = std::min({sizeof(Parts)...});
  static constexpr int kArrays = sizeof...(Parts);
};

// A few adjacent items in registers. A Vector needs a size that it can be aligned to.
template <class T, int kCount>
struct TupleVector {
  T items[kCount];

  __device__ T& operator[](int i) { return items[i]; }

  template <int kPart, class Part>
  __device__ void put_part(const Vector<Part, kCount>& vector) {
#pragma unroll
    for (int i = 0; i < kCount; i++) get<kPart>(items[i]) = vector[i];
  }

  template <int kPart, class Part>
  __device__ Vector<Part, kCount> part(Part*) const {
    Vector<Part, kCount> vector;
#pragma unroll
    for (int i = 0; i < kCount; i++) vector[i] = get<kPart>(items[i]);
    return vector;
  }
};

template <class T, int kCount>
using VectorOf =
    std::conditional_t<std::is_pointer_v<typename Layout<T>::Target>, Vector<T, kCount>, TupleVector<T, kCount>>;

template <int kCount, class T>
__device__ Vector<T, kCount> load_items(const T* array) {
  return load_vector<kCount>(array);
}

template <int kCount, class... Parts>
__device__ TupleVector<Tuple<Parts...>, kCount> load_items(Arrays<Parts...> arrays) {
  TupleVector<Tuple<Parts...>, kCount> items;
  arrays.for_each(
      [&](auto part, auto* array, int) { items.template put_part<decltype(part)::value>(load_vector<kCount>(array)); });
  return items;
}

template <int kCount, class... Parts>
__device__ void store_vector(Arrays<Parts...> arrays, const TupleVector<Tuple<Parts...>, kCount>& items) {
  arrays.for_each([&](auto part, auto* array, int) {
    gpuprims::store_vector(array, items.template part<decltype(part)::value>(array));
  });
}

template <class... Parts>
bool is_aligned(Arrays<Parts...> arrays) {
  bool are_aligned = true;
  for (const void* array : arrays.addresses) are_aligned &= gpuprims::is_aligned(array);
  return are_aligned;
}

using gpuprims::is_aligned;
using gpuprims::store_vector;

template <class T>
__device__ void prefetch_items(const T* array, int count) {
  prefetch(array, count * sizeof(T));
}

template <class... Parts>
__device__ void prefetch_items(Arrays<Parts...> arrays, int count) {
  arrays.for_each([&](auto, auto* array, int) { prefetch_items(array, count); });
}

// The parts' tiles lie one after another.
template <class... Parts, int kItems>
struct SwizzledWarpTile<Tuple<Parts...>, kItems> {
  using Item = Tuple<Parts...>;
  char* memory;

  __device__ explicit SwizzledWarpTile(char* memory) : memory(memory) {}

  template <class Part>
  __device__ SwizzledWarpTile<Part, kItems> tile(Part*, int earlier_bytes) const {
    return SwizzledWarpTile<Part, kItems>(memory + earlier_bytes * kWarpSize * kItems);
  }

  __device__ void load(Arrays<Parts...> source, int64_t count) const {
    source.for_each([&](auto, auto* array, int earlier) { tile(array, earlier).load(array, count); });
  }

  __device__ void store(Arrays<Parts...> target, int64_t count) const {
    target.for_each([&](auto, auto* array, int earlier) { tile(array, earlier).store(array, count); });
  }

  template <int kCount>
  __device__ TupleVector<Item, kCount> read(int first) const {
    TupleVector<Item, kCount> items;
    Arrays<Parts...>().for_each([&](auto part, auto* type, int earlier) {
      items.template put_part<decltype(part)::value>(tile(type, earlier).template read<kCount>(first));
    });
    return items;
  }

  template <int kCount>
  __device__ void write(int first, const TupleVector<Item, kCount>& items) const {
    Arrays<Parts...>().for_each([&](auto part, auto* type, int earlier) {
      tile(type, earlier).write(first, items.template part<decltype(part)::value>(type));
    });
  }
};

// The shared memory for a box of up to `items`, of which each array has a vector to spare.
template <class T>
__host__ __device__ int box_bytes(int items) {
  int rounded = Layout<T>::kArrays > 1 ? ceil_div(items, kVectorBytes) * kVectorBytes : items;
  return items ? (ceil_div(rounded * Layout<T>::kBytes, kVectorBytes) + Layout<T>::kArrays) * kVectorBytes : 0;
}

// These three are Box's own methods, for any kind of array.
template <int kThreads, class T>
__device__ T* place_box(const Box<kThreads>& box, char* memory, int /*items*/, const T* global) {
  return box.place(memory, global);
}

template <int kThreads, class... Parts>
__device__ Arrays<Parts...> place_box(const Box<kThreads>& box, char* memory, int items, Arrays<Parts...> global) {
  Arrays<Parts...> placed;
  global.for_each([&](auto part, auto* array, int earlier) {
    placed.addresses[part] = box.place(memory + (ceil_div(items, kVectorBytes) * earlier + part) * kVectorBytes, array);
  });
  return placed;
}

template <int kThreads, class Shared, class Global>
__device__ void load_box(const Box<kThreads>& box, Shared shared, Global global) {
  if constexpr (std::is_pointer_v<Global>) {
    box.load(shared, global);
  } else {
    global.for_each([&](auto part, auto* array, int) { box.load(shared.like(part, array), array); });
  }
}

template <int kThreads, class Pointer>
__device__ void store_box(const Box<kThreads>& box, Pointer shared, Pointer global) {
  if constexpr (std::is_pointer_v<Pointer>) {
    box.store(shared, global);
  } else {
    global.for_each([&](auto part, auto* array, int) { box.store(shared.like(part, array), array); });
  }
}

}  // namespace gpuprims::scan
