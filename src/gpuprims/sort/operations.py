"""The registered operations."""

import functools
from collections.abc import Callable

from gpuprims.runtime.batching import Batching
from gpuprims.runtime.operation import Gradient, Operation
from gpuprims.sort import case, gradient, policy, reference  # noqa: F401  (policy registers the kernels)


def _define(name: str, rest: str, describe: Callable[..., case.Sort], derivative: Gradient | None = None) -> Operation:
    schema = f"{name}(Tensor input, Tensor? payload, Tensor? offsets, int dim, bool descending{rest}"
    return Operation("sort", schema, 3, describe, reference.sort, derivative, Batching(items=2))


sort = _define("sort", ", ScalarType index_dtype) -> (Tensor, Tensor)", case.describe, gradient.SORT)
argsort = _define("argsort", ", ScalarType index_dtype) -> Tensor", functools.partial(case.describe, gives_keys=False))
sort_values = _define("sort_values", ") -> Tensor", functools.partial(case.describe, gives_indices=False))
sort_by_key = _define("sort_by_key", ") -> (Tensor, Tensor)", case.describe_by_key)
group_by = Operation(
    "sort",
    "group_by(Tensor ids, SymInt num_groups, ScalarType index_dtype) -> (Tensor, Tensor)",
    1,
    case.describe_groups,
    reference.group_by,
)
