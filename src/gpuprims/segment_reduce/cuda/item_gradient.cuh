// The gradient of one gathered item, by a formula of formulas.cuh. It is computed where it is used, and never stored.
#pragma once

#include "formulas.cuh"
#include "items.cuh"

namespace gpuprims::segment_reduce {

// `scale` and `centre` are those of the item's segment, and `weight` is 1 if the items have none.
template <class Formula, class Wide, class Scale, class Item, class Centre, class Accumulator>
__device__ Accumulator item_gradient(Scale scale, Item row, Centre centre, Accumulator weight, Accumulator factor) {
  Wide item = rounded_product(row, weight), middle = convert<Wide>(centre);
  if (!Formula::keeps(item, middle)) return 0;
  return multiply(Accumulator(Formula::value(convert<Wide>(scale), item, middle, Wide())), factor);
}

}  // namespace gpuprims::segment_reduce
