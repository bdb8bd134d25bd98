"""The registered operations."""

import functools

from gpuprims.runtime.operation import Operation
from gpuprims.segment_reduce import case, gradient, reference, spread_case

_SEGMENTS = "Tensor data, Tensor? lengths, Tensor? offsets, Tensor? indices"
_OPTIONS = "int axis, bool unsafe, SymInt? num_segments, bool indices_are_sorted"

reduce = Operation(
    "segment_reduce",
    f"segment_reduce({_SEGMENTS}, Scalar? initial, str reduce, {_OPTIONS}) -> Tensor",
    5,
    case.describe,
    reference.reduce,
    gradient.REDUCE,
)
# A max or min that also counts the items equal to it, which saves its backward a pass over the data.
reduce_with_ties = Operation(
    "segment_reduce",
    f"segment_reduce_with_ties({_SEGMENTS}, Scalar? initial, str reduce, {_OPTIONS}) -> (Tensor, Tensor)",
    5,
    functools.partial(case.describe, counts_ties=True),
    reference.reduce,
    gradient.REDUCE,
)
softmax = Operation(
    "segment_reduce",
    f"segment_softmax({_SEGMENTS}, {_OPTIONS}) -> Tensor",
    4,
    case.describe_softmax,
    reference.softmax,
    gradient.SOFTMAX,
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
