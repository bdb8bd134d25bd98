"""The registered operations. Each gives results of a known size, and last the true count."""

from gpuprims.compact import gradient, policy, problem, reference  # noqa: F401  (policy registers the kernels)
from gpuprims.runtime.dispatch.operation import Operation

nonzero = Operation(
    "compact",
    "nonzero(Tensor input, Scalar fill_value, SymInt size) -> (Tensor, Tensor)",
    problem.describe_nonzero,
    reference.nonzero,
)
compress = Operation(
    "compact",
    "compress(Tensor input, Tensor mask, Scalar fill_value, int dim, SymInt size) -> (Tensor, Tensor)",
    problem.describe_compress,
    reference.compress,
    gradient.COMPRESS,
)
# Gives the values, inverse, counts and first positions; those that are not asked for are empty. `order` holds each
# item's position before a sort. Without `size` there is room for every item, and no padding is written.
runs = Operation(
    "compact",
    "encode_runs(Tensor input, Tensor? order, Scalar fill_value, SymInt? size, bool gives_inverse, bool gives_counts, "
    "bool gives_first) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    problem.describe_runs,
    reference.runs,
    title="unique",
)
