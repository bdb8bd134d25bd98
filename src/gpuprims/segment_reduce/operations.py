"""The registered operations."""

import functools

from gpuprims.runtime.dispatch.batching import Batching
from gpuprims.runtime.dispatch.operation import Operation
from gpuprims.segment_reduce import (  # noqa: F401  (policy registers the kernels)
    aggregation,
    aggregation_gradient,
    gradient,
    ids,
    item_gradients,
    policy,
    problem,
    reference,
)
from gpuprims.segment_reduce.spread import describe as describe_spread

_SEGMENTS = "Tensor data, Tensor? lengths, Tensor? offsets, Tensor? indices, Tensor? order"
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


def _define_aggregation(name: str, gives_aux: bool) -> Operation:
    """The reduction with all its operands, which prepared.py describes. Each one adds to the time of a small call."""
    operands = "initials, weights, lengths, offsets, indices, order, gather, grouped_gather, row_offsets, row_order"
    tensors = ", ".join(f"Tensor? {each}" for each in [*operands.split(", "), "grouped_indices"])
    return Operation(
        "segment_reduce",
        f"{name}(Tensor data, {tensors}, Scalar? initial, Scalar? fill_value, str reduce, {_OPTIONS}) -> "
        + ("(Tensor, Tensor)" if gives_aux else "Tensor"),
        functools.partial(aggregation.describe, gives_aux=gives_aux),
        aggregation.reference,
        aggregation_gradient.AGGREGATE,
        Batching(("data", "initials"), "axis"),
        title="segment_reduce",
    )


aggregate = _define_aggregation("segment_aggregate", gives_aux=False)
aggregate_with_aux = _define_aggregation("segment_aggregate_with_aux", gives_aux=True)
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
    "Tensor? indices, Tensor? order, str formula, int axis, SymInt length, bool unsafe) -> Tensor",
    describe_spread,
    reference.spread,
    gradient.SPREAD,
    title="segment_reduce",
)
row_gradients = Operation(
    "segment_reduce",
    "segment_row_gradients(Tensor scale, Tensor centre, Tensor data, Tensor? weights, Tensor indices, Tensor gather, "
    "Tensor? row_offsets, Tensor? row_order, Tensor? grouped_indices, str formula, int axis) -> Tensor",
    item_gradients.describe_rows,
    item_gradients.rows_in_torch,
    title="segment_reduce",
)
weight_gradients = Operation(
    "segment_reduce",
    "segment_weight_gradients(Tensor scale, Tensor? centre, Tensor data, Tensor? weights, Tensor indices, "
    "Tensor? gather, str formula, int axis, int weight_dims) -> Tensor",
    item_gradients.describe_weights_gradient,
    item_gradients.weights_in_torch,
    aggregation_gradient.WEIGHT_GRADIENTS,
    title="segment_reduce",
)
screen_ids = Operation(
    "segment_reduce",
    "segment_screen_ids(Tensor ids, SymInt limit, int? ignore_index, ScalarType dtype, str name, "
    "bool unsafe) -> Tensor",
    ids.describe,
    ids.reference,
    title="segment_reduce",
)
