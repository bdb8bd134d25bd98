"""Reductions over ragged segments, with the work shared evenly whatever their lengths."""

from torch import Tensor

from gpuprims.runtime.checks import as_number
from gpuprims.runtime.operation import Operation
from gpuprims.segment_reduce import case, gradient, policy, reference  # noqa: F401  (policy registers the kernels)

__all__ = ["segment_reduce"]

_segment_reduce = Operation(
    "segment_reduce",
    "segment_reduce(Tensor data, Tensor? lengths, Tensor? offsets, Scalar? initial, str reduce, int axis, bool unsafe)"
    " -> Tensor",
    4,
    case.describe,
    reference.segment_reduce,
    gradient.SEGMENT_REDUCE,
)


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """Reduce each segment along `axis` by "sum", "mean", "prod", "max" ("amax") or "min" ("amin").

    Segments come as `lengths`, which the host waits to check, or as `offsets`, which the device checks; `unsafe` skips
    either check. `initial` joins every segment as one more item, though a mean does not count it.
    """
    if initial is not None:
        initial = as_number(initial, "initial")
    return _segment_reduce.call((data, lengths, offsets, initial), (reduce, axis, unsafe))
