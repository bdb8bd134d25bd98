// A warp's part of a tile in swizzled shared memory, which transposes between two arrangements: global memory is read
// and written warp-striped, so that accesses coalesce, while each lane scans a blocked range of consecutive items.
#pragma once

#include <gpuprims/memory.cuh>

namespace gpuprims::scan {

template <class T, int kItems>
struct SwizzledWarpTile {
  static constexpr int kWidth = kVectorBytes / sizeof(T), kVectors = kItems / kWidth, kWarpItems = kWarpSize * kItems;
  T* memory;

  __device__ explicit SwizzledWarpTile(char* memory) : memory(reinterpret_cast<T*>(memory)) {}

  // Vectors are permuted within each 128 bytes, so that neither arrangement has bank conflicts.
  __device__ T* at(unsigned item) const {
    constexpr unsigned kLine = 128 / kVectorBytes;
    unsigned vector = item / kWidth;
    return memory + (vector ^ vector / (kVectors > kLine ? kVectors : kLine) % kLine) * kWidth + item % kWidth;
  }

  // Starts to copy the first `count` items. `count` may lie outside [0, kWarpItems].
  __device__ void load(const T* source, int64_t count) const {
    int lane = threadIdx.x % kWarpSize;
    if (count >= kWarpItems && is_aligned(source)) {
#pragma unroll
      for (int i = 0; i < kVectors; i++) {
        int item = (i * kWarpSize + lane) * kWidth;
        copy_async<kVectorBytes>(at(item), source + item);
      }
    } else if (sizeof(T) < sizeof(uint32_t) && count >= kWarpItems + kWidth) {
      load_shifted(source);
    } else {
      gather(count, [=](int item) { return source + item; });
    }
  }

  // Items below a word have no asynchronous copy, so a misaligned vector is cut from the five words that hold it.
  __device__ void load_shifted(const T* source) const {
    unsigned skipped = reinterpret_cast<uintptr_t>(source) % sizeof(uint32_t);
#pragma unroll 2
    for (int i = 0; i < kVectors; i++) {
      int item = (i * kWarpSize + threadIdx.x % kWarpSize) * kWidth;
      auto* words = reinterpret_cast<const uint32_t*>(reinterpret_cast<const char*>(source + item) - skipped);
      Vector<uint32_t, 4> vector;
#pragma unroll
      for (int word = 0; word < 4; word++)
        vector[word] = __funnelshift_r(__ldg(words + word), __ldg(words + word + 1), 8 * skipped);
      store_vector(reinterpret_cast<uint32_t*>(at(item)), vector);
    }
  }

  template <class AddressOf>
  __device__ void gather(int64_t count, AddressOf address_of) const {
    int end = int(clamp(count, 0, kWarpItems));
#pragma unroll 8
    for (int item = threadIdx.x % kWarpSize; item < end; item += kWarpSize)
      copy_async<sizeof(T)>(at(item), address_of(item));
  }

  __device__ void store(T* target, int64_t count) const {
    int lane = threadIdx.x % kWarpSize;
    if (count >= kWarpItems && is_aligned(target)) {
#pragma unroll
      for (int i = 0; i < kVectors; i++) {
        int item = (i * kWarpSize + lane) * kWidth;
        // Marked to leave the L2 cache first, which keeps it for the input that is being prefetched.
        __stcs(reinterpret_cast<uint4*>(target + item), *reinterpret_cast<const uint4*>(at(item)));
      }
    } else {
      int end = int(clamp(count, 0, kWarpItems));
#pragma unroll 4
      for (int item = lane; item < end; item += kWarpSize) target[item] = *at(item);
    }
  }

  template <int kCount>
  __device__ Vector<T, kCount> read(int first) const {
    Vector<T, kCount> items;
#pragma unroll
    for (int i = 0; i < kCount; i += kWidth) items.put(i, load_vector<kWidth>(at(first + i)));
    return items;
  }

  template <int kCount>
  __device__ void write(int first, const Vector<T, kCount>& items) const {
#pragma unroll
    for (int i = 0; i < kCount; i += kWidth) store_vector(at(first + i), items.template part<kWidth>(i));
  }
};

}  // namespace gpuprims::scan
