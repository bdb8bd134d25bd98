"""The registered operations."""

from gpuprims.bincount import gradient, policy, problem, reference  # noqa: F401  (policy registers the kernels)
from gpuprims.runtime.dispatch.batching import Batching
from gpuprims.runtime.dispatch.operation import Operation

bincount = Operation(
    "bincount",
    "bincount(Tensor input, Tensor? weights, SymInt length, int? dim) -> Tensor",
    problem.describe,
    reference.bincount,
    gradient.BINCOUNT,
    Batching(("input", "weights")),
)
