"""The registered operations."""

from gpuprims.bincount import case, gradient, policy, reference  # noqa: F401  (policy registers the kernels)
from gpuprims.runtime.batching import Batching
from gpuprims.runtime.operation import Operation

bincount = Operation(
    "bincount",
    "bincount(Tensor input, Tensor? weights, SymInt length, int? dim) -> Tensor",
    2,
    case.describe,
    reference.bincount,
    gradient.BINCOUNT,
    Batching(items=2, dim=1),
)
