// An allocator for torch that poisons all it hands out, between guard bytes that it checks when the memory is freed.
#include <cassert>
#include <gpuprims/binding.cuh>

constexpr int kGuardBytes = 1024;
constexpr unsigned char kPoison = 0xff;  // NaN in every float type

__global__ void check_guards(const unsigned char* memory, size_t size) {
  assert(memory[-1 - int(threadIdx.x)] == kPoison && memory[size + threadIdx.x] == kPoison &&
         "a guard was overwritten");
}

#pragma GCC visibility push(default)
extern "C" void* allocate(size_t size, int, cudaStream_t stream) {
  char* memory;
  if (cudaMallocAsync(&memory, size + 2 * kGuardBytes, stream) != cudaSuccess) return nullptr;
  cudaMemsetAsync(memory, kPoison, size + 2 * kGuardBytes, stream);
  return memory + kGuardBytes;
}

extern "C" void release(unsigned char* memory, size_t size, int, cudaStream_t stream) {
  check_guards<<<1, kGuardBytes, 0, stream>>>(memory, size);
  cudaFreeAsync(memory - kGuardBytes, stream);
}
#pragma GCC visibility pop

cudaError_t run() { return cudaSuccess; }  // every unit exports one
