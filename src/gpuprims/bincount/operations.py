"""The registered operations."""

from gpuprims.bincount import edges, gradient, policy, problem, reference  # noqa: F401  (policy registers the kernels)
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
histogram = Operation(
    "bincount",
    "histogram(Tensor input, Tensor? weights, Tensor edges, int? dim) -> Tensor",
    problem.describe_histogram,
    reference.histogram,
    gradient.HISTOGRAM,
    Batching(("input", "weights")),
)
even_edges = Operation(
    "bincount",
    "histogram_edges(Tensor input, Scalar? low, Scalar? high, SymInt bins) -> Tensor",
    edges.describe,
    edges.reference,
    title="histogram",
)
find_bins = Operation(
    "bincount",
    "histogram_bins(Tensor input, Tensor edges) -> Tensor",
    problem.describe_binning,
    reference.find_bins,
    title="histogram",
)
