"""The Python half of terms.cuh."""

import functools
import struct
from collections.abc import Sequence

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import divisor, entry_point
from gpuprims.vectoradd.case import MAX_TERMS, Sum
from gpuprims.vectoradd.layout import Dimension

RANKS = (1, 2, 4, 8)  # other ranks are padded, to keep the builds few


def declines_rank(case: Sum) -> str | None:
    return f"it walks at most {RANKS[-1]} dimensions" if len(case.dimensions) > RANKS[-1] else None


def prepare_sum(
    module_file: str,
    case: Sum,
    gpu: Gpu,
    dimensions: Sequence[Dimension],
    counts: Sequence[int],
    modes: Sequence[int],
    **parameters: int,
) -> Launch:
    """A kernel splits its flat index into coordinates by `counts`; `modes` tells it how to reach each tensor."""
    rank = next(rank for rank in RANKS if rank >= len(dimensions))
    padding = rank - len(dimensions)
    capacity = 2 if len(case.terms) == 2 else MAX_TERMS
    bits = 64 if case.needs_wide_index else 32

    fields = [dimension.size for dimension in dimensions] + [1] * padding
    for count in [*counts, *[1] * padding]:
        fields += divisor(count, bits)
    for at, mode in enumerate(modes):
        fields += [mode, *(dimension.strides[at] for dimension in dimensions), *[0] * padding]
    fields += [0] * (rank + 1) * (capacity - len(case.terms))

    first, rest = (term.dtype if term else "Number" for term in (case.terms[0], case.terms[-1]))
    run = entry_point(
        module_file,
        gpu,
        First=first,
        Rest=rest,
        Out=case.outputs[0].dtype,
        Compute=case.compute_dtype,
        Index=torch.uint64 if bits == 64 else torch.uint32,
        kRank=rank,
        kCapacity=capacity,
        **parameters,
    )
    return functools.partial(run, struct.pack(f"{len(fields)}{'Q' if bits == 64 else 'I'}", *fields))
