"""Each reduction as one value: what it takes, its state, its form on every backend, and its gradient.

An aux result is a second value for each segment. The forward pass computes it on the way, and it saves the backward
pass a reduction of the data.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, dtype

from gpuprims.runtime import operators as shared
from gpuprims.runtime.operators import Operator, imported
from gpuprims.runtime.problem import at_least_float32
from gpuprims.segment_reduce import backward, formulas, products, scatter

_TRITON = "gpuprims.segment_reduce.triton.operators"


class Epilogue(enum.Enum):
    """What a kernel writes for a segment, given its final state. The values are the enumerators of params.cuh."""

    VALUE = "kValue"
    MEAN = "kMean"
    POSITION = "kPosition"
    VALUE_AND_AUX = "kValueAndAux"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SegmentOperator(Operator):
    """Its CUDA type may name the build's In, Out, Accumulator and Index, which can count all the rows."""

    commutes: bool = True
    epilogue: Epilogue = Epilogue.VALUE
    takes_integers: bool = True
    takes_complex: bool = False
    takes_weights: bool = False
    compares_items: bool = False  # so a weighted item is first rounded to the result's dtype
    widens_integers: bool = False  # to int64, as torch.sum does
    drifts: bool = False  # its rounding error grows with the length of a serial run
    widens_long_runs: bool = False  # of floats, to float64

    # The dtype of a Triton state's second part, from those of the accumulator and of an index.
    second_part: Callable[[dtype, dtype], dtype] | None = None
    aux_dtype: Callable[[dtype], dtype] = at_least_float32  # from that of the data

    # Variants that stand in for it.
    for_floats: "SegmentOperator | None" = None
    with_aux: "SegmentOperator | None" = None
    has_aux: Callable[[Tensor], bool] = lambda data: False  # whether the gradient for this data uses `with_aux`

    gradient: Callable[..., Tensor] | None = None  # a function of backward.py
    # Gives an item's gradient from the aux result, and the result if that is saved. A linear reduction needs none.
    formula: formulas.Formula | None = None
    saves_data: bool = False
    saves_result: bool = False

    torch: Callable[..., scatter.Results]  # type: ignore[assignment]  # a function of scatter.py


def _from_shared(operator: Operator, **changes: Any) -> SegmentOperator:
    return SegmentOperator(**{**vars(operator), **changes})


def _with_aux(operator: SegmentOperator, **changes: Any) -> SegmentOperator:
    return replace(operator, epilogue=Epilogue.VALUE_AND_AUX, **changes)


SUM = _from_shared(
    shared.SUM,
    takes_complex=True,
    takes_weights=True,
    widens_integers=True,
    drifts=True,
    widens_long_runs=True,
    torch=scatter.total,
    gradient=backward.of_sum,
)

MEAN = replace(
    SUM, name="mean", epilogue=Epilogue.MEAN, takes_integers=False, torch=scatter.mean, gradient=backward.of_mean
)

_PROD = _from_shared(
    shared.PROD,
    takes_complex=True,
    widens_integers=True,
    torch=scatter.product,
    gradient=backward.of_product,
    formula=formulas.PRODUCT_GRADIENT,
    saves_data=True,
)
# The state is a fraction, and an exponent with counts of zeros, inf and NaN. products.py describes the aux result.
_SCALED_PROD = replace(
    _PROD,
    # A product keeps the rounding error of every factor, where a sum's errors shrink with its tree.
    accumulator=lambda dtype: torch.float64,
    state_parts=2,
    second_part=lambda accumulator, index: torch.int64,
    cuda=f"ScaledProd<In, {products.CUDA_ENCODING}>",
    triton=imported(_TRITON, "SCALED_PROD"),
)
PROD = replace(
    _PROD,
    for_floats=_SCALED_PROD,
    with_aux=_with_aux(_SCALED_PROD, aux_dtype=lambda dtype: torch.float64, torch=scatter.product_with_aux),
    has_aux=products.has_aux,
)


def _extremes(name: str, which: scatter.Extreme, cuda: str, is_max: str) -> tuple[SegmentOperator, SegmentOperator]:
    """A max or a min, whose aux result is the number of ties, and its position."""
    plain = SegmentOperator(
        name=name,
        identity=which.identity,
        compares_items=True,
        cuda=f"{cuda}<Accumulator>",
        triton=imported(_TRITON, name.upper()),
        torch=partial(scatter.extreme, which),
    )
    indexed = replace(plain, state_parts=2, second_part=lambda accumulator, index: index)
    with_ties = _with_aux(
        indexed,
        cuda=f"ExtremeWithTies<Accumulator, Index, {is_max}>",
        triton=imported(_TRITON, f"{name.upper()}_WITH_TIES"),
        torch=partial(scatter.extreme_with_ties, which),
    )
    position = replace(
        indexed,
        name=f"arg{name}",
        epilogue=Epilogue.POSITION,
        cuda=f"ArgExtreme<Accumulator, Index, {is_max}>",
        triton=imported(_TRITON, f"ARG{name.upper()}"),
        torch=partial(scatter.position_of_extreme, which),
    )
    value = replace(
        plain,
        with_aux=with_ties,
        has_aux=lambda data: True,
        gradient=backward.of_extreme,
        formula=formulas.EXTREME_GRADIENT,
        takes_weights=True,
        saves_data=True,
        saves_result=True,
    )
    return value, position


MAX, ARGMAX = _extremes("max", scatter.LARGEST, cuda="Max", is_max="true")
MIN, ARGMIN = _extremes("min", scatter.SMALLEST, cuda="Min", is_max="false")

_LOGSUMEXP = _from_shared(
    shared.LOGSUMEXP,
    takes_integers=False,
    drifts=True,
    second_part=lambda accumulator, index: accumulator,
    triton=imported(_TRITON, "LOGSUMEXP"),
    torch=scatter.logsumexp,
)
# The aux result is the sum of exp(item - result), which the result's rounding keeps from being 1.
LOGSUMEXP = replace(
    _LOGSUMEXP,
    with_aux=_with_aux(_LOGSUMEXP, cuda="LogSumExpWithAux<Accumulator, Out>", torch=scatter.logsumexp_with_aux),
    has_aux=lambda data: True,
    gradient=backward.of_logsumexp,
    formula=formulas.LOGSUMEXP_GRADIENT,
    saves_data=True,
    saves_result=True,
)

# The first pass of the online softmax. The result is the largest item, and aux the sum of exp(item - largest).
SOFTMAX_STATISTICS = _with_aux(
    _LOGSUMEXP,
    name="softmax",
    cuda="SoftmaxStatistics<Accumulator>",
    triton=imported(_TRITON, "SOFTMAX_STATISTICS"),
    torch=scatter.softmax_statistics,
)

# By the user's `reduce`.
OPERATORS = {each.name: each for each in (SUM, MEAN, PROD, MAX, MIN, LOGSUMEXP, ARGMAX, ARGMIN)}
OPERATORS |= {"amax": MAX, "amin": MIN}


def find_operator(reduce: str) -> SegmentOperator:
    if not isinstance(reduce, str):
        raise TypeError(f"reduce must be a str, not {type(reduce).__name__}")
    if reduce not in OPERATORS:
        raise RuntimeError(f"reduce must be one of {', '.join(OPERATORS)}, not {reduce!r}")
    return OPERATORS[reduce]
