"""The registered operations. The selections have the same operands, so that the same kernels take them all."""

from collections.abc import Callable

from gpuprims.runtime.dispatch.batching import Batching
from gpuprims.runtime.dispatch.operation import Operation
from gpuprims.select import gradient, policy, problem, reference  # noqa: F401  (policy registers the kernels)


def _define(name: str, options: str, describe: Callable[..., problem.Selection], batches: bool = True) -> Operation:
    schema = f"{name}(Tensor input, Tensor? ranks, Tensor? offsets, {options}) -> (Tensor, Tensor)"
    batching = Batching(("input",)) if batches else None
    return Operation("select", schema, describe, reference.select, gradient.SELECT, batching)


topk = _define("topk", "SymInt k, int dim, bool largest, bool sorted, ScalarType index_dtype", problem.describe_topk)
kthvalue = _define("kthvalue", "SymInt k, int dim, bool keepdim", problem.describe_kthvalue)
median = _define("median", "int dim, bool keepdim", problem.describe_median)
median_of_all = _define("median_of_all", "int? dim, bool keepdim", problem.describe_median, batches=False)
quantile_items = _define("quantile_items", "int count, int dim", problem.describe_ranks)
# It has no derivative, so a call that needs one builds on the op above.
quantile = Operation(
    "select",
    "quantile(Tensor input, Tensor fractions, str interpolation, int dim) -> Tensor",
    problem.describe_quantiles,
    reference.quantile,
)
top_p_mask = Operation(
    "select",
    "top_p_mask(Tensor probs, Tensor? limits, Scalar limit, int dim) -> Tensor",
    problem.describe_top_p,
    reference.top_p_mask,
)
