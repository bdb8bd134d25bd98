"""`segment_expand`: finds the number of items, and spreads the values by copying."""

import torch
from torch import Tensor

from gpuprims import segment_reduce
from gpuprims.runtime.checks import check_tensor, require
from gpuprims.runtime.dispatch.jit_trace import traceable_size
from gpuprims.runtime.dispatch.modes import is_eager
from gpuprims.runtime.offsets import describe_boundaries
from gpuprims.segment_reduce import formulas
from gpuprims.segment_reduce.arguments import Operands, check_item_count
from gpuprims.segment_reduce.boundaries import ONE_WAY, assert_total, offsets_of
from gpuprims.segment_reduce.prepared import Segments


@traceable_size
def count_covered_items(offsets: Tensor) -> int:
    describe_boundaries(offsets, "offsets", offsets.device)
    if not (offsets.dim() and offsets.numel()):  # the op's checks say what is wrong
        return 0
    ends = offsets[..., -1]
    last: int = (ends.max() if offsets.dim() > 1 else ends).item()  # type: ignore[assignment]
    require(last >= 0, lambda: "lengths and offsets must not be negative, and must fit int64")
    return last


def rows_or_zeros(values: Tensor, ids: Tensor, axis: int) -> Tensor:
    """For other primitives: each id's row of `values`, and zeros for an id that is out of range."""
    return segment_reduce.operations.spread.call(
        scale=values, indices=ids, formula=formulas.COPY.name, axis=axis, length=ids.shape[0], unsafe=True
    )


def expand(values: Tensor, axis: int, length: int | None, segments: Segments | None, operands: Operands) -> Tensor:
    lengths, offsets, indices, unsafe = (operands[name] for name in ("lengths", "offsets", "indices", "unsafe"))
    if segments is None and (lengths is not None) + (offsets is not None) + (indices is not None) != 1:
        raise RuntimeError(ONE_WAY)
    if lengths is not None:
        describe_boundaries(lengths, "lengths", values.device)
        if lengths.dim() == 0:
            raise RuntimeError("lengths must have at least one dimension")
        is_short = is_eager() and type(length) is int and length < 2**31
        offsets, unsafe = offsets_of(lengths, torch.int32 if is_short else torch.int64), True

    is_counted = length is None
    if length is None:
        ids = indices if indices is not None or segments is None else segments.gather
        check_tensor(offsets if ids is None else ids, "offsets" if ids is None else "indices")
        length = count_covered_items(offsets) if ids is None else ids.numel() if ids.dim() != 1 else ids.shape[0]
    if lengths is not None and not (is_counted and lengths.dim() == 1):
        assert_total(offsets, length)
    if segments is not None:
        check_item_count(segments, length, unsafe=False)
    return segment_reduce.operations.spread.call(
        scale=values,
        offsets=offsets,
        indices=indices,
        order=operands["order"],
        formula=formulas.COPY.name,
        axis=axis,
        length=length,
        unsafe=unsafe,
    )
