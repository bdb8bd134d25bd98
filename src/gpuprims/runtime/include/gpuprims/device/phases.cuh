// A grid-wide barrier without a cooperative launch: a persistent kernel runs in phases, each of which sees the writes
// of those before it.
//
// A phase has as many tasks as the grid has blocks. Blocks claim the tasks in order from one atomic counter, and spin
// until all those of earlier phases are finished. A block waits only for tasks that running blocks have claimed, so the
// kernel finishes however few blocks are resident. A block's task index may change from one phase to the next.
#pragma once

#include <gpuprims/launch.cuh>

namespace gpuprims {

struct Task {
  uint32_t phase, index;
};

// In global memory. An earlier kernel must zero it.
struct TaskCounter {
  uint64_t word;  // | finished : 32 | claimed : 32 |, so that one atomic finishes a task and claims the next

  // All threads must call it. `run_task(task)` returns whether another phase follows, and must answer alike for all the
  // tasks of a phase. Each block exits after one task of the last phase, which leaves one for each block yet to start.
  template <class RunTask>
  __device__ void run_phases(RunTask run_task) {
    __shared__ Task task;
    wait_for_previous_kernel();
    for (uint64_t increment = 1;; increment = uint64_t(1) << 32 | 1) {
      if (threadIdx.x == 0) task = claim(increment);
      __syncthreads();
      if (!run_task(task)) return;
      __syncthreads();
    }
  }

 private:
  __device__ Task claim(uint64_t increment) {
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
