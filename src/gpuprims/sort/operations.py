"""The registered operations."""

import functools
from collections.abc import Callable

from gpuprims.runtime.dispatch.batching import Batching
from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.runtime.dispatch.operation import Operation
from gpuprims.sort import gradient, policy, problem, reference  # noqa: F401  (policy registers the kernels)


def _define(
    name: str, rest: str, describe: Callable[..., problem.Sort], derivative: Gradient | None = None
) -> Operation:
    schema = f"{name}(Tensor input, Tensor? payload, Tensor? offsets, int dim, bool descending{rest}"
    return Operation("sort", schema, describe, reference.sort, derivative, Batching(("input", "payload")))


sort = _define("sort", ", ScalarType index_dtype) -> (Tensor, Tensor)", problem.describe, gradient.SORT)
argsort = _define(
    "argsort", ", ScalarType index_dtype) -> Tensor", functools.partial(problem.describe, gives_keys=False)
)
sort_values = _define("sort_values", ") -> Tensor", functools.partial(problem.describe, gives_indices=False))
sort_by_key = _define("sort_by_key", ") -> (Tensor, Tensor)", problem.describe_by_key)
group_by = Operation(
    "sort",
    "group_by(Tensor ids, SymInt num_groups, ScalarType index_dtype) -> (Tensor, Tensor)",
    problem.describe_groups,
    reference.group_by,
)
