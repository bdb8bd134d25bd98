"""Fills in the Layout of terms.cuh, and the parameters that both kernels share."""

import bisect
import functools
from collections.abc import Sequence

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point
from gpuprims.runtime.problem import Launch
from gpuprims.vectoradd.layout import Dimension
from gpuprims.vectoradd.problem import MAX_TERMS, Sum

RANKS = (1, 2, 4, 8)  # other ranks are padded, to keep the builds few


class _PackedStruct(Struct):
    """Works out its layout and bytes once, for a struct that many calls have in common."""

    layout = functools.cached_property(lambda self: Struct(self.field_bytes, **self.fields).layout)
    _bytes = functools.cached_property(Struct.pack)

    def pack(self) -> bytes:
        return self._bytes


@functools.lru_cache(maxsize=64)
def _access(index_bytes: int, mode: int, strides: tuple[int, ...]) -> Struct:
    """Contiguous tensors of every size have the same one, so a new size is quicker to prepare."""
    return _PackedStruct(index_bytes, mode=mode, strides=strides)


def declines_rank(problem: Sum) -> str | None:
    return f"it takes at most {RANKS[-1]} dimensions" if len(problem.dimensions) > RANKS[-1] else None


def prepare_sum(
    module_file: str,
    problem: Sum,
    gpu: Gpu,
    dimensions: Sequence[Dimension],
    extents: Sequence[int],
    modes: Sequence[int],
    **parameters: int,
) -> Launch:
    """The kernel splits a flat index into coordinates by `extents`. `modes` has the output's, and then each term's."""
    rank = RANKS[bisect.bisect_left(RANKS, len(dimensions))]
    padding = rank - len(dimensions)
    max_terms = 2 if len(problem.terms) == 2 else MAX_TERMS
    index = torch.uint64 if problem.needs_wide_index else torch.uint32
    index_bytes = index.itemsize

    sizes, strides = zip(*dimensions, *[(1, (0,) * len(modes))] * padding, strict=True)
    out, *terms = map(functools.partial(_access, index_bytes), modes, zip(*strides, strict=True))
    terms += [_access(index_bytes, 0, (0,) * rank)] * (max_terms - len(terms))
    layout = Struct(
        index_bytes,
        sizes=sizes,
        extents=[divisor(extent, 8 * index_bytes) for extent in (*extents, *[1] * padding)],
        out=out,
        terms=terms,
    )
    first, rest = (term.dtype if term else "vectoradd::Scalar" for term in (problem.terms[0], problem.terms[-1]))
    return entry_point(
        module_file,
        gpu,
        layout,
        First=first,
        Rest=rest,
        Out=problem.outputs[0].dtype,
        Compute=problem.compute_dtype,
        Index=index,
        kRank=rank,
        kMaxTerms=max_terms,
        **parameters,
    )
