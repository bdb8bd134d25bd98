"""The operators of scans, with their torch forms. cuda/operators.cuh and triton/operators.py hold the other forms."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime import operators as shared
from gpuprims.runtime.checks import check_real
from gpuprims.runtime.operators import Combine, Operator, State, TorchForm, at_least_32_bits, highest, imported, lowest
from gpuprims.runtime.problem import COMPLEX, is_integral

_TRITON = "gpuprims.scan.triton.operators"


def _widen_integers(dtype: torch.dtype) -> torch.dtype:
    return torch.int64 if is_integral(dtype) else dtype


def _require_floats(dtype: torch.dtype) -> torch.dtype:
    if is_integral(dtype):
        raise NotImplementedError(f"input must be of a floating type, not {dtype}")
    return dtype


def _require_order(dtype: torch.dtype) -> torch.dtype:
    check_real(dtype, "input")
    return dtype


def _widen_float32(dtype: torch.dtype) -> torch.dtype:
    """A float32 result then rounds once, however long the line is."""
    return torch.float64 if dtype == torch.float32 else at_least_32_bits(dtype)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScanOperator(Operator):
    """The `extra` that its Triton form lifts with an item is the item's step if it has indices, or else its slope."""

    result_dtype: Callable[[torch.dtype], torch.dtype] = lambda dtype: dtype  # from the input's; it may raise
    variants: Mapping[torch.dtype, "ScanOperator"] = field(default_factory=dict)  # replace it for these result dtypes
    casts_items: bool = True  # to the result's dtype before they are accumulated, as torch does
    has_indices: bool = False  # the state's second part is a step, whose position is a second result
    overflow_result: int | None = None  # replaces a result that does not fit its dtype
    takes_complex: bool = False  # in its kernel forms

    # Where torch's own ops fall short.
    torch_scan_needs_cpu: bool = False
    torch_derivative_fails_at_identity: bool = False

    def for_result(self, dtype: torch.dtype) -> "ScanOperator":
        return self.variants.get(dtype, self)


def _for_scans(operator: Operator, **changes: Any) -> ScanOperator:
    return ScanOperator(**vars(operator) | changes)


def _of_complex(operator: ScanOperator, triton_name: str) -> ScanOperator:
    """The same CUDA type serves, over a complex accumulator."""
    return replace(
        operator,
        name=f"complex {operator.name}",
        accumulator=lambda dtype: torch.complex128,
        state_parts=2 * operator.state_parts,
        casts_items=False,
        takes_complex=True,
        triton=imported("gpuprims.scan.triton.complex", triton_name),
    )


def _with_complex(operator: ScanOperator, triton_name: str) -> ScanOperator:
    return replace(operator, variants=dict.fromkeys(COMPLEX, _of_complex(operator, triton_name)))


SUM = _with_complex(_for_scans(shared.SUM, accumulator=_widen_float32, result_dtype=_widen_integers), "SUM")

# A negative length, or a total that does not fit the result, turns that sum and all later ones into -1.
SUM_OF_LENGTHS = replace(
    SUM,
    name="sum of lengths",
    accumulator=lambda dtype: torch.int64,
    commutes=False,
    casts_items=False,
    overflow_result=-1,
    cuda="SumOfLengths<Out>",
    triton=imported(_TRITON, "SUM_OF_LENGTHS"),
)


def _multiply(earlier: State, later: State) -> State:
    """The second part says whether an item is inf or NaN. If none is, zero absorbs a product that overflowed."""
    product, is_nonfinite = earlier[0] * later[0], earlier[1] | later[1]
    has_zero = (earlier[0] == 0) | (later[0] == 0)
    return product.masked_fill(product.isnan() & has_zero & ~is_nonfinite, 0), is_nonfinite


_PROD = _for_scans(
    shared.PROD,
    accumulator=_widen_float32,
    result_dtype=_widen_integers,
    state_parts=2,
    triton=imported(_TRITON, "PROD"),
    torch=replace(shared.PROD.torch, lift=lambda items: (items, ~items.isfinite()), combine=_multiply),
    torch_scan_needs_cpu=True,  # a GPU's cumprod lets an overflow turn a zero into NaN
)
PROD = _with_complex(_PROD, "PROD")

_LOGSUMEXP = _for_scans(shared.LOGSUMEXP, result_dtype=_require_floats, torch_derivative_fails_at_identity=True)
_FAST_LOGSUMEXP = replace(_LOGSUMEXP, cuda="FastLogSumExp")
MONOTONE_LOGSUMEXP = replace(_LOGSUMEXP, cuda="MonotoneLogSumExp", triton=imported(_TRITON, "MONOTONE_LOGSUMEXP"))
LOGSUMEXP = replace(
    _LOGSUMEXP,
    variants={torch.float16: _FAST_LOGSUMEXP, torch.bfloat16: _FAST_LOGSUMEXP, torch.float32: MONOTONE_LOGSUMEXP},
)


def _keep_extreme(is_as_good: Callable[[Tensor, Tensor], Tensor]) -> Combine:
    def combine(earlier: State, later: State) -> State:
        wins = is_as_good(later[0], earlier[0]) | later[0].isnan()
        return torch.where(wins, later[0], earlier[0]), torch.where(wins, later[1], earlier[1])

    return combine


# The last tie and the last NaN win, so these two do not commute.
MAX_WITH_INDEX = ScanOperator(
    name="max with index",
    identity=lowest,
    result_dtype=_require_order,
    state_parts=2,
    has_indices=True,
    cuda="Extreme<Accumulator, Step, true>",
    triton=imported(_TRITON, "MAX_WITH_INDEX"),
    torch=TorchForm(combine=_keep_extreme(torch.ge), scan=lambda items: tuple(items.cummax(1))),
)
MIN_WITH_INDEX = replace(
    MAX_WITH_INDEX,
    name="min with index",
    identity=highest,
    cuda="Extreme<Accumulator, Step, false>",
    triton=imported(_TRITON, "MIN_WITH_INDEX"),
    torch=TorchForm(combine=_keep_extreme(torch.le), scan=lambda items: tuple(items.cummin(1))),
)


def _compose(earlier: State, later: State) -> State:
    """Composes maps h -> slope * h + value, held as (value, slope, whether a slope was zero).

    A zero slope still multiplies a finite state, so that torch.func sees its derivative.
    """
    state, (value, slope, is_cut) = earlier[0], later
    state = state.masked_fill(is_cut & ~state.isfinite(), 0)
    # A state of zero outlasts a slope that overflowed, and an infinite one a slope that underflowed.
    factor = slope.masked_fill((is_cut & ~slope.isfinite()) | ((state == 0) & slope.isinf()), 0)
    if not slope.is_complex():
        factor = torch.where((slope == 0) & state.isinf(), 1 - 2 * slope.signbit(), factor)
    return factor * state + value, earlier[1] * slope, earlier[2] | is_cut


def nonfinite_part(x: Tensor) -> Tensor:
    return x.detach().masked_fill(x.isfinite(), 0)


def _compose_with_tails(earlier: State, later: State) -> State:
    """After an infinite slope a map is h -> inf * (slope * h + value) + tail. The fourth part is that tail, or 0."""
    value, slope, is_cut = _compose(earlier[:3], later[:3])
    is_infinite = (earlier[3] != 0) & ~later[2]
    sign = torch.ones_like(slope).copysign(later[1].detach())
    tail = sign * earlier[3] + nonfinite_part(later[0]) + nonfinite_part(later[3])
    tail = tail.masked_fill(later[1].isnan(), math.nan)
    pairs = ((sign * earlier[0], value), (sign * earlier[1], slope), (is_cut, is_cut), (tail, later[3]))
    return tuple(torch.where(is_infinite, *pair) for pair in pairs)


# A first-order linear recurrence is a scan that composes affine maps.
AFFINE = ScanOperator(
    name="affine",
    identity=lambda dtype: 0,
    accumulator=_widen_float32,
    state_parts=2,
    casts_items=False,
    cuda="Affine<Accumulator>",
    triton=imported(_TRITON, "AFFINE"),
    torch=TorchForm(combine=_compose),
)
# An infinite slope does not distribute over a sum, so lines that may hold one among finite slopes need more state.
AFFINE_OR_STEP = replace(AFFINE, cuda="AffineOrStep<Accumulator>", torch=TorchForm(combine=_compose_with_tails))
COMPLEX_AFFINE = _of_complex(AFFINE, "AFFINE")
