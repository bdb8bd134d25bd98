"""The registered operations."""

from gpuprims.runtime.operation import Operation
from gpuprims.vectoradd import case, gradient, policy, reference  # noqa: F401  (policy registers the kernels)

# A schema has no type for "a tensor or a number", so `number` stands in for whichever of the two is None.
add = Operation(
    "vectoradd",
    "add(Tensor? input, Tensor? other, Scalar? number, Scalar alpha) -> Tensor",
    4,
    case.describe_add,
    reference.add,
    gradient.ADD,
)
add_n = Operation(
    "vectoradd", "add_n(Tensor[] tensors) -> Tensor", None, case.describe_add_n, reference.add_n, gradient.ADD_N
)
