// The positions of the items other than zero, by the stream compaction of compaction.cuh. It reads the input once, and
// writes each dimension's coordinates as one contiguous column.
#include "compaction.cuh"

using namespace gpuprims;
using namespace gpuprims::compact;
PARAMETERS

struct Extents {
  int64_t rank;
  Divisor<uint64_t> of_dim[kMaxRank];
};

struct Positions : PlainJob {
  Extents extents;
  int64_t size, fill;
  const Item* items;
  int64_t* columns;

  __device__ bool keeps(int64_t at, bool) const { return convert<Comparable<Item>>(items[at]) != 0; }

  __device__ const uint8_t* flag_bytes() const {
    return sizeof(Item) == 1 ? reinterpret_cast<const uint8_t*>(items) : nullptr;
  }

  __device__ void write(const KeptInWarp& kept) const {
    if (extents.rank == 0) return;
    for (int i = lane_index(), count = kept.within(size); i < count; i += kWarpSize) {
      int64_t* slot = columns + kept.before.kept + i;
      uint64_t position = kept.position(i);
#pragma unroll 1
      for (int dim = int(extents.rank) - 1; dim > 0; dim--) {
        uint64_t outer = extents.of_dim[dim].divide(position);
        slot[dim * size] = position - outer * extents.of_dim[dim].value;
        position = outer;
      }
      *slot = position;
    }
  }

  __device__ void pad(int64_t slot) const {
    for (int dim = 0; dim < extents.rank; dim++) columns[dim * size + slot] = fill;
  }
};

Status run(cudaStream_t stream, const Sizes& sizes, const Extents& extents, Scratch scratch, const Item* items,
           int64_t fill, int64_t* columns, int64_t* total) {
  Positions job{{}, extents, sizes.size, fill, items, columns};
  return launch_compaction<kThreads, kBlocksPerSm, kRounds>(stream, sizes, scratch, job, total);
}
