"""The torch backend."""

import torch
from torch import Tensor

from gpuprims.runtime.offsets import assert_offsets, boundaries_passed
from gpuprims.sort.case import Sort

# torch has few ops for these.
_SIGNED_TWINS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def sort(case: Sort, input: Tensor, offsets: Tensor | None) -> Tensor | tuple[Tensor, Tensor]:
    items = input.reshape(case.outer, case.length, case.inner)
    keys = items.detach()
    if twin := _SIGNED_TWINS.get(case.dtype):
        items = items.view(twin)
        keys = items ^ torch.iinfo(twin).min
    elif keys.is_floating_point() and not keys.is_cpu:  # a GPU would put NaNs with the sign bit first
        keys = torch.where(keys.isnan(), torch.nan, keys + 0)

    order = keys.argsort(dim=1, descending=case.descending, stable=True)
    if offsets is not None:
        assert_offsets(offsets, case.length)
        segments = boundaries_passed(offsets, case.length)[order]
        order = order.gather(1, segments.argsort(dim=1, stable=True))

    indices = order.reshape(input.shape).to(case.index_dtype or torch.int64)
    if not case.gives_values:
        return indices
    # On the CPU, gather would rewrite the payloads of 16-bit NaNs.
    rows, columns = (torch.arange(size, device=input.device) for size in (case.outer, case.inner))
    values = items[rows[:, None, None], order, columns].reshape(input.shape)
    values = values.view(case.dtype) if twin else values
    return (values, indices) if case.index_dtype else values
