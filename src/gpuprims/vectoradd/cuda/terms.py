"""Fills in the Layout of terms.cuh, and the parameters that both kernels share."""

import itertools
from collections.abc import Sequence

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import BOTH, divisor, entry_point, specialize
from gpuprims.runtime.problem import Launch
from gpuprims.vectoradd.layout import Dimension
from gpuprims.vectoradd.problem import MAX_TERMS, Sum

# Other ranks are padded, to keep the variants few. Offsets of 64 bits are rare, and so have fewer still.
RANKS, WIDE_RANKS = (1, 2, 4, 8), (1, 2, 8)


def _variant(rank: int, is_wide: bool) -> dict[str, Parameter]:
    padded = next((each for each in (WIDE_RANKS if is_wide else RANKS) if each >= rank), rank)
    return {"Index": torch.uint64 if is_wide else torch.uint32, "kRank": padded}


def declines_rank(problem: Sum) -> str | None:
    return f"it takes at most {RANKS[-1]} dimensions" if len(problem.dimensions) > RANKS[-1] else None


def prepare_sum(
    module_file: str,
    problem: Sum,
    gpu: Gpu,
    dimensions: Sequence[Dimension],
    extents: Sequence[int],
    modes: Sequence[int],
    min_rank: int,
    **parameters: int,
) -> Launch:
    """The kernel splits a flat index into coordinates by `extents`. `modes` has the output's, and then each term's."""
    ranks, is_wide = range(min_rank, RANKS[-1] + 1), bool(problem.needs_wide_index)
    variants = specialize(_variant, (len(dimensions), is_wide), itertools.product(ranks, BOTH))
    padding, index_bytes = dict(variants.chosen)["kRank"] - len(dimensions), 8 if is_wide else 4  # type: ignore[operator]
    max_terms = 2 if len(problem.terms) == 2 else MAX_TERMS

    sizes, strides = zip(*dimensions, *[(1, (0,) * len(modes))] * padding, strict=True)
    of_tensors = zip(modes, zip(*strides, strict=True), strict=True)
    out, *terms = [Struct(index_bytes, mode=mode, strides=own_strides) for mode, own_strides in of_tensors]
    terms += [Struct(index_bytes, mode=0, strides=(0,) * len(sizes))] * (max_terms - len(terms))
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
        variants=variants,
        First=first,
        Rest=rest,
        Out=problem.outputs[0].dtype,
        Compute=problem.compute_dtype,
        kMaxTerms=max_terms,
        **parameters,
    )
