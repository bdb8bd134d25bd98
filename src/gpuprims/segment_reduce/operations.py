"""The registered operations."""

import functools

from gpuprims.runtime.batching import Batching
from gpuprims.runtime.operation import Operation
from gpuprims.segment_reduce import case, gradient, policy, reference, spread_case  # noqa: F401  (policy registers the kernels)

_SEGMENTS = "Tensor data, Tensor? lengths, Tensor? offsets, Tensor? indices"
_OPTIONS = "int axis, bool unsafe, SymInt? num_segments, bool indices_are_sorted"

reduce = Operation(
    "segment_reduce",
    f"segment_reduce({_SEGMENTS}, Scalar? initial, str reduce, {_OPTIONS}) -> Tensor",
    5,
    case.describe,
    reference.reduce,
    gradient.REDUCE,
    Batching(dim=1),
)
# Also gives what the backward pass divides by, which saves it a pass over the data: for a max or min the number of
# ties; for logsumexp the sum of exp(item - result), which the result's rounding keeps from being 1; and for a product
# what products.py describes.
reduce_with_weight = Operation(
    "segment_reduce",
    f"segment_reduce_with_weight({_SEGMENTS}, Scalar? initial, str reduce, {_OPTIONS}) -> (Tensor, Tensor)",
    5,
    functools.partial(case.describe, gives_weight=True),
    reference.reduce,
    gradient.REDUCE,
    Batching(dim=1),
)
softmax = Operation(
    "segment_reduce",
    f"segment_softmax({_SEGMENTS}, {_OPTIONS}) -> Tensor",
    4,
    case.describe_softmax,
    reference.softmax,
    gradient.SOFTMAX,
    Batching(),
)
spread = Operation(
    "segment_reduce",
    "segment_spread(Tensor? scale, Tensor? centre, Tensor? divisor, Tensor? items, Tensor? upstream, Tensor? offsets, "
    "Tensor? indices, str formula, int axis, SymInt length) -> Tensor",
    7,
    spread_case.describe,
    reference.spread,
    gradient.SPREAD,
)
