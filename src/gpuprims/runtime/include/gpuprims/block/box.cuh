// A 2-D tile copy between global and shared memory, made by a whole block. A box is a rectangle of a row-major array,
// as for the Tensor Memory Accelerator. In shared memory its rows have no gaps.
#pragma once

#include <gpuprims/memory.cuh>

namespace gpuprims {

template <int kThreads>
struct Box {
  int rows, columns;
  int64_t pitch;  // between rows in global memory

  // Where to put a box so that it moves as whole vectors. `memory` is aligned, and has a vector to spare.
  template <class T>
  __device__ T* place(char* memory, const T* global) const {
    return reinterpret_cast<T*>(memory + (columns == pitch ? reinterpret_cast<uintptr_t>(global) % kVectorBytes : 0));
  }

  // Starts the copy; see wait_for_copies.
  template <class T>
  __device__ void load(T* shared, const T* global) const {
    if constexpr (sizeof(T) < sizeof(uint32_t)) {
      bool has_words = is_aligned(global, sizeof(uint32_t)) && (columns | pitch) * sizeof(T) % sizeof(uint32_t) == 0;
      if (columns != pitch && !has_words) return load_in_batches(shared, global);
    }
    for_each_piece(shared, global, [](auto items, T* to, const T* from) { copy_async<items * sizeof(T)>(to, from); });
  }

  template <class T>
  __device__ void store(const T* shared, T* global) const {
    for_each_piece(shared, global,
                   [](auto items, const T* from, T* to) { store_vector(to, load_vector<items>(from)); });
  }

  // Lays the threads over rows of `cells` cells, of which there are at most kThreads.
  template <class Visit>
  __device__ void for_each_cell(int cells, Visit visit) const {
    int bits = 32 - __clz(cells - 1), cell = threadIdx.x & ((1 << bits) - 1);
    if (cell >= cells) return;
#pragma unroll 8
    for (int row = threadIdx.x >> bits; row < rows; row += kThreads >> bits) visit(row, cell);
  }

 private:
  // Items below a word have no asynchronous copy, so many loads must be in flight before the first store.
  template <class T>
  __device__ void load_in_batches(T* shared, const T* global) const {
    constexpr int kBatch = 16;
    int step = kThreads >> (32 - __clz(columns - 1));
    Box{min(rows, step), columns, pitch}.for_each_cell(columns, [&](int first, int column) {
#pragma unroll 1
      for (int row = first; row < rows; row += kBatch * step) {
        T items[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; i++) items[i] = global[min(row + i * step, rows - 1) * pitch + column];
#pragma unroll
        for (int i = 0; i < kBatch; i++) {
          if (row + i * step < rows) shared[(row + i * step) * columns + column] = items[i];
        }
      }
    });
  }

  // Calls move(items, shared, global) with the widest pieces that the alignment allows.
  template <class Shared, class Global, class Move>
  __device__ void for_each_piece(Shared* shared, Global* global, Move move) const {
    constexpr int kWidth = kVectorBytes / sizeof(Shared), kWordWidth = ceil_div(sizeof(uint32_t), sizeof(Shared));
    constexpr std::integral_constant<int, 1> kItem;
    constexpr std::integral_constant<int, kWidth> kVector;
    uintptr_t here = reinterpret_cast<uintptr_t>(shared) / sizeof(Shared),
              there = reinterpret_cast<uintptr_t>(global) / sizeof(Shared);
    if (columns == pitch) {
      int items = rows * columns, head = (here - there) % kWidth ? items : min(int(-there % kWidth), items);
      int body = (items - head) / kWidth * kWidth;
#pragma unroll 4
      for (int i = head + threadIdx.x * kWidth; i < head + body; i += kThreads * kWidth)
        move(kVector, shared + i, global + i);
#pragma unroll 1
      for (int loose = threadIdx.x; loose < items - body; loose += kThreads) {
        int i = loose < head ? loose : loose + body;
        move(kItem, shared + i, global + i);
      }
      return;
    }
    auto move_rows = [&](auto width) {
      for_each_cell(columns / width, [&](int row, int cell) {
        move(width, shared + row * columns + cell * width, global + row * pitch + cell * width);
      });
    };
    unsigned misalignment = unsigned(here | there | columns | pitch);
    if (misalignment % kWidth == 0) {
      move_rows(kVector);
    } else if (kWordWidth > 1 && misalignment % kWordWidth == 0) {
      move_rows(std::integral_constant<int, kWordWidth>());
    } else {
      move_rows(kItem);
    }
  }
};

}  // namespace gpuprims
