// The job of a segment reduction as a path of steps, each of which takes a row or ends a segment. Equal pieces of the
// path are equal work, however long or empty the segments are. Include it after PARAMETERS.
#pragma once

// An operator applied to each of a thread's kWidth columns.
template <class Of>
struct Columns {
  using State = Vector<typename Of::State, kWidth>;

  __device__ static State identity() {
    State state;
#pragma unroll
    for (int i = 0; i < kWidth; i++) state[i] = Of::identity();
    return state;
  }

  __device__ static State combine(State earlier, const State& later) {
#pragma unroll
    for (int i = 0; i < kWidth; i++) earlier[i] = Of::combine(earlier[i], later[i]);
    return earlier;
  }
};

using Operator = Columns<Scalar>;
using State = Operator::State;

struct Shape {
  int64_t rows, columns, segments;
  int64_t lane_bits;  // 2^lane_bits threads lie across a tile, each with kWidth columns
  int64_t offsets_are_wide, checks_offsets;
};

struct Job {
  Shape shape;
  Offsets offsets;
  const In* data;
  Out* output;
  Accumulator initial, empty;
  int tiles, strips;  // down the path, and across the columns
  // The rest is null when there is one tile.
  int64_t* ends_before;  // each tile, and one past the last
  State* heads;          // a tile's share of the first segment that ends in it
  State* tails;          // a tile's share of the segment that is open at its end

  __host__ __device__ int lanes() const { return 1 << shape.lane_bits; }
  __host__ __device__ int tile_steps() const { return (kThreads >> shape.lane_bits) * kSteps; }
  __device__ int64_t partial(int64_t tile, int strip, int lane) const {
    return ((tile * strips + strip) << shape.lane_bits) + lane;
  }

  // The path starts at the first segment's first row.
  __device__ int64_t step_of_end(int64_t segment, int64_t origin) const {
    return offsets[segment + 1] - origin + segment;
  }

  template <class Of, class T>
  __device__ void finish(int64_t segment, int64_t column, const Vector<typename Of::State, kWidth>& state) const {
    int64_t count = kAverages ? offsets[segment + 1] - offsets[segment] : 1;
    Vector<Out, kWidth> results;
#pragma unroll
    for (int i = 0; i < kWidth; i++) {
      T total = Of::result(Of::combine(Of::lift(initial), state[i]));
      results[i] = convert<Out>(!kAverages ? total : count > 0 ? total / T(count) : T(empty));
    }
    store_vector(output + segment * shape.columns + column, results);
  }
};
