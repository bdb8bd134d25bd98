"""The registered operations."""

from gpuprims.runtime.dispatch.operation import Operation
from gpuprims.vectoradd import gradient, policy, problem, reference  # noqa: F401  (policy registers the kernels)

# A schema has no type for "a tensor or a number", so `number` stands in for whichever of the two is None.
add = Operation(
    "vectoradd",
    "add(Tensor? input, Tensor? other, Scalar? number, Scalar alpha) -> Tensor",
    problem.describe_add,
    reference.add,
    gradient.ADD,
)
add_n = Operation(
    "vectoradd", "add_n(Tensor[] tensors) -> Tensor", problem.describe_add_n, reference.add_n, gradient.ADD_N
)
