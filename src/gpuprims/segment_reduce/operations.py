"""The registered operations."""

import functools

from gpuprims.runtime.dispatch.batching import Batching
from gpuprims.runtime.dispatch.operation import Operation
from gpuprims.segment_reduce import gradient, policy, problem, reference  # noqa: F401  (policy registers the kernels)
from gpuprims.segment_reduce.spread import describe as describe_spread

_SEGMENTS = "Tensor data, Tensor? lengths, Tensor? offsets, Tensor? indices"
_OPTIONS = "int axis, bool unsafe, SymInt? num_segments, bool indices_are_sorted"

reduce = Operation(
    "segment_reduce",
    f"segment_reduce({_SEGMENTS}, Scalar? initial, str reduce, {_OPTIONS}) -> Tensor",
    problem.describe,
    reference.reduce,
    gradient.REDUCE,
    Batching(("data",), "axis"),
)
# Also gives the aux result that operators.py describes for each reduction that has one.
reduce_with_aux = Operation(
    "segment_reduce",
    f"segment_reduce_with_aux({_SEGMENTS}, Scalar? initial, str reduce, {_OPTIONS}) -> (Tensor, Tensor)",
    functools.partial(problem.describe, gives_aux=True),
    reference.reduce,
    gradient.REDUCE,
    Batching(("data",), "axis"),
    title="segment_reduce",
)
softmax = Operation(
    "segment_reduce",
    f"segment_softmax({_SEGMENTS}, {_OPTIONS}) -> Tensor",
    problem.describe_softmax,
    reference.softmax,
    gradient.SOFTMAX,
    Batching(("data",), "axis"),
)
spread = Operation(
    "segment_reduce",
    "segment_spread(Tensor? scale, Tensor? centre, Tensor? divisor, Tensor? items, Tensor? upstream, Tensor? offsets, "
    "Tensor? indices, str formula, int axis, SymInt length) -> Tensor",
    describe_spread,
    reference.spread,
    gradient.SPREAD,
    title="segment_reduce",
)
