// Wide accesses to global memory, and copies from it to shared memory.
#pragma once

#include <gpuprims/launch.cuh>

namespace gpuprims {

constexpr int kVectorBytes = GPUPRIMS_VECTOR_BYTES, kSectorBytes = GPUPRIMS_SECTOR_BYTES;

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < kVectorBytes ? sizeof(T) * kCount : kVectorBytes) Vector {
  T items[kCount];

  __host__ __device__ T& operator[](int i) { return items[i]; }
  __host__ __device__ const T& operator[](int i) const { return items[i]; }

  template <int kPart>
  __device__ Vector<T, kPart> part(int first) const {
    Vector<T, kPart> part;
#pragma unroll
    for (int i = 0; i < kPart; i++) part[i] = items[first + i];
    return part;
  }

  template <int kPart>
  __device__ void put(int first, const Vector<T, kPart>& part) {
#pragma unroll
    for (int i = 0; i < kPart; i++) items[first + i] = part[i];
  }
};

__host__ __device__ inline bool is_aligned(const void* address, int bytes = kVectorBytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// The compiler splits a copy of a struct into its fields, so vectors move as built-in words.
template <int kBytes>
using WordOf = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2,
                       std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

template <int kCount, class T>
__device__ Vector<T, kCount> load_vector(const T* address) {
  using Word = WordOf<alignof(Vector<T, kCount>)>;
  Vector<T, kCount> vector;
#pragma unroll
  for (int i = 0; i < sizeof(vector) / sizeof(Word); i++) {
    Word word = reinterpret_cast<const Word*>(address)[i];
    memcpy(reinterpret_cast<char*>(&vector) + i * sizeof(Word), &word, sizeof(Word));
  }
  return vector;
}

template <class T, int kCount>
__device__ void store_vector(T* address, const Vector<T, kCount>& vector) {
  using Word = WordOf<alignof(Vector<T, kCount>)>;
#pragma unroll
  for (int i = 0; i < sizeof(vector) / sizeof(Word); i++) {
    Word word;
    memcpy(&word, reinterpret_cast<const char*>(&vector) + i * sizeof(Word), sizeof(Word));
    reinterpret_cast<Word*>(address)[i] = word;
  }
}

// Starts a copy that holds no register while it is in flight. The hardware has none below 4 bytes.
template <int kBytes>
__device__ void copy_async(void* shared, const void* global) {
  uint32_t target = uint32_t(__cvta_generic_to_shared(shared));
  if constexpr (kBytes == kVectorBytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(global) : "memory");
  } else if constexpr (kBytes >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(global), "n"(kBytes) : "memory");
  } else {
    *static_cast<WordOf<kBytes>*>(shared) = __ldg(static_cast<const WordOf<kBytes>*>(global));
  }
}

// Waits for this thread's copies; other threads see them after the next barrier.
__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Asks the L2 cache for the whole vectors within a range. Does nothing before sm_90.
__device__ inline void prefetch(const void* begin, int bytes) {
#if __CUDA_ARCH__ >= 900
  int skipped = int(-reinterpret_cast<uintptr_t>(begin) % kVectorBytes);
  int size = (bytes - skipped) & -kVectorBytes;
  if (size > 0) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(static_cast<const char*>(begin) + skipped),
                 "r"(size));
  }
#endif
}

}  // namespace gpuprims
