"""The registered scans. The public functions, the derivatives and other primitives all call these."""

import functools

from gpuprims.runtime.dispatch.batching import Batching
from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.runtime.dispatch.operation import Operation
from gpuprims.scan import (  # noqa: F401  (policy registers the kernels)
    associative,
    associative_gradient,
    gradient,
    operators,
    pointwise,
    policy,
    problem,
    reference,
    slope_gradient,
)


def define_scan(
    name: str, operator: operators.ScanOperator, derivative: Gradient | None = None, options: str = ""
) -> Operation:
    """`options` continues the schema's parameters, in the order of `problem.describe`."""
    result = "(Tensor, Tensor)" if operator.has_indices else "Tensor"
    schema = f"{name}(Tensor input, Tensor? offsets, int dim, bool reverse{options}) -> {result}"
    describe = functools.partial(problem.describe, operator)
    return Operation("scan", schema, describe, reference.scan, derivative, Batching(("input",)))


cumsum = define_scan("cumsum", operators.SUM, gradient.CUMSUM, ", bool exclusive, ScalarType? dtype")
cumprod = define_scan("cumprod", operators.PROD, gradient.CUMPROD, ", bool exclusive, ScalarType? dtype")
logcumsumexp = define_scan("logcumsumexp", operators.LOGSUMEXP, gradient.LOGCUMSUMEXP, ", bool exclusive")
cummax = define_scan("cummax", operators.MAX_WITH_INDEX, gradient.EXTREME)
cummin = define_scan("cummin", operators.MIN_WITH_INDEX, gradient.EXTREME)

# Without `checks`, malformed lengths make the last offset -1.
lengths_to_offsets = Operation(
    "scan",
    "lengths_to_offsets(Tensor lengths, int dim, ScalarType? dtype, bool checks) -> Tensor",
    problem.describe_lengths,
    reference.lengths_to_offsets,
    batching=Batching(("lengths",)),
)

# `number` stands in for `a` when that is None. The derivatives use `adjoint`.
linear_recurrence = Operation(
    "scan",
    "linear_recurrence(Tensor b, Tensor? a, Scalar? number, Tensor? initial, Tensor? offsets, int dim, bool reverse,"
    " bool adjoint, ScalarType? dtype) -> Tensor",
    problem.describe_recurrence,
    reference.linear_recurrence,
    gradient.RECURRENCE,
    Batching(("b", "a")),
)

associative_scan = Operation(
    "scan",
    "associative_scan(Tensor[] xs, Tensor? offsets, str combine, int dim, bool reverse) -> Tensor[]",
    associative.describe,
    associative.reference,
    associative_gradient.ASSOCIATIVE_SCAN,
)

# These two have no derivative, so they serve a backward pass that builds no graph.
slope_sums = Operation(
    "scan",
    "slope_gradient(Tensor adjoints, Tensor states, Tensor? starts, Tensor? heads, int dim, bool reverse,"
    " int first_summed, int end_summed) -> Tensor",
    slope_gradient.describe,
    slope_gradient.reference,
    title="a recurrence's gradient",
)
gradient_step = Operation(
    "scan",
    "scan_pointwise(Tensor first, Tensor second, Tensor? third, str formula, SymInt shift, ScalarType dtype) -> Tensor",
    pointwise.describe,
    pointwise.reference,
    title="a scan's gradient",
)
