"""The registered scans. The public functions, the derivatives and other primitives all call these."""

import functools

from gpuprims.runtime.batching import Batching
from gpuprims.runtime.operation import Gradient, Operation
from gpuprims.scan import case, gradient, pointwise_case, policy, reference  # noqa: F401  (policy registers the kernels)


def _define(name: str, operator: str, derivative: Gradient, options: str = "", result: str = "Tensor") -> Operation:
    schema = f"{name}(Tensor input, Tensor? offsets, int dim, bool reverse{options}) -> {result}"
    describe = functools.partial(case.describe, operator)
    return Operation("scan", schema, 2, describe, reference.scan, derivative, Batching())


cumsum = _define("cumsum", "sum", gradient.CUMSUM, ", bool exclusive, ScalarType? dtype")
cumprod = _define("cumprod", "prod", gradient.CUMPROD, ", bool exclusive, ScalarType? dtype")
logcumsumexp = _define("logcumsumexp", "logsumexp", gradient.LOGCUMSUMEXP, ", bool exclusive")
cummax = _define("cummax", "cummax", gradient.EXTREME, result="(Tensor, Tensor)")
cummin = _define("cummin", "cummin", gradient.EXTREME, result="(Tensor, Tensor)")

# Without `checks`, malformed lengths make the last offset -1.
lengths_to_offsets = Operation(
    "scan",
    "lengths_to_offsets(Tensor lengths, int dim, ScalarType? dtype, bool checks) -> Tensor",
    1,
    case.describe_lengths,
    reference.lengths_to_offsets,
    batching=Batching(),
)

# `number` stands in for `a` when that is None. The derivatives use `adjoint`, and `dtype` for a wider result.
linear_recurrence = Operation(
    "scan",
    "linear_recurrence(Tensor b, Tensor? a, Scalar? number, Tensor? initial, int dim, bool reverse, bool adjoint,"
    " ScalarType? dtype) -> Tensor",
    4,
    case.describe_recurrence,
    reference.linear_recurrence,
    gradient.RECURRENCE,
    Batching(items=2),
)

# It has no derivative, so it serves a backward pass that builds no graph.
pointwise = Operation(
    "scan",
    "scan_pointwise(Tensor first, Tensor second, Tensor? third, str formula, SymInt shift, ScalarType dtype) -> Tensor",
    3,
    pointwise_case.describe,
    pointwise_case.reference,
)
