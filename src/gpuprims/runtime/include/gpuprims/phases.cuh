// Runs a kernel in phases, each of which sees the writes of those before it, without a cooperative launch.
//
// A phase has as many tasks as the grid has blocks. Blocks draw the tasks in order from one counter, and wait until all
// those of earlier phases are finished. A block waits only for tasks that running blocks have drawn, so the kernel
// finishes however few blocks are resident. No block keeps its index from one phase to the next.
#pragma once

#include <gpuprims/launch.cuh>

namespace gpuprims {

struct Task {
  uint32_t phase, index;
};

// In global memory. The kernel before must zero it.
struct TaskCounter {
  uint64_t word;  // | finished : 32 | drawn : 32 |, so that one atomic finishes a task and draws the next

  // All threads must call it. `run(task)` returns whether another phase follows, alike for all of a phase's tasks.
  // Each block leaves after one task of the last phase, so the blocks that have yet to start get the others.
  template <class Run>
  __device__ void run_phases(Run run) {
    __shared__ Task task;
    wait_for_previous_kernel();
    for (uint64_t increment = 1;; increment = uint64_t(1) << 32 | 1) {
      if (threadIdx.x == 0) task = draw(increment);
      __syncthreads();
      if (!run(task)) return;
      __syncthreads();
    }
  }

 private:
  __device__ Task draw(uint64_t increment) {
    uint64_t seen;
    asm volatile("atom.add.acq_rel.gpu.global.u64 %0, [%1], %2;" : "=l"(seen) : "l"(&word), "l"(increment) : "memory");
    Task task{uint32_t(seen) / gridDim.x, uint32_t(seen) % gridDim.x};
    for (seen += increment; seen >> 32 < task.phase * gridDim.x;) {
      asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(&word) : "memory");
    }
    return task;
  }
};

}  // namespace gpuprims
