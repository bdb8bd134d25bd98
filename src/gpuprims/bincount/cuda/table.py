"""The kinds and shapes of table.cuh's tables."""

from typing import NamedTuple

import torch

from gpuprims.bincount.case import Count
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import ceil_div
from gpuprims.runtime.cuda import pack
from gpuprims.runtime.unit import Parameter

MOST_COPY_BITS = 5  # a copy for each lane
SPARE_BINS = 8  # for the one that takes other values, and for alignment


class Kind(NamedTuple):
    limbs: int
    bin_bytes: int  # in shared memory
    total_bytes: int  # of scratch, for a bin that blocks share
    passes: int

    def most_bins(self, gpu: Gpu, reserved_bytes: int = 0) -> int:
        return (gpu.shared_bytes - reserved_bytes) // self.bin_bytes - SPARE_BINS


COUNTS, EXACT, SCALED = Kind(1, 4, 0, 1), Kind(10, 40, 88, 1), Kind(3, 16, 40, 2)


def kind_of(case: Count, exact_pays: bool) -> Kind:
    if case.weight_dtype is None:
        return COUNTS
    fits_float32 = case.weight_dtype.itemsize <= 2 or case.weight_dtype == torch.float32
    return EXACT if fits_float32 and exact_pays else SCALED


def table_types(case: Count, kind: Kind) -> dict[str, Parameter]:
    weight = case.weight_dtype or torch.bool
    return {"Value": case.dtype, "Weight": weight, "Out": case.outputs[0].dtype, "kLimbs": kind.limbs}


def room_for_totals(case: Count) -> int:
    """The bytes of scratch that stay small beside the input and output."""
    return case.count + 3 * case.outputs[0].numel * case.outputs[0].dtype.itemsize + 2**21


def even_window(bins: int, most_bins: int) -> int:
    return ceil_div(bins, ceil_div(bins, most_bins))


def pack_table(kind: Kind, window: int, affordable_bytes: int) -> bytes:
    """Copies spread a warp over the banks, but each must be cleared and summed."""
    copies = affordable_bytes // (kind.bin_bytes * (window + 1))
    copy_bits = min(max(copies.bit_length() - 1, 0), MOST_COPY_BITS)
    return pack(window, copy_bits, 4 << copy_bits, ceil_div(window + 1 << copy_bits, 4) * 4)
