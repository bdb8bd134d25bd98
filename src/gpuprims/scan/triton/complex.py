"""The Triton forms of the complex operators. An item is the pair of its real and imaginary halves."""

from dataclasses import replace

import triton
import triton.language as tl

from gpuprims.runtime.triton.forms import TritonForm
from gpuprims.scan.triton.heads import HEAD, with_head_flags
from gpuprims.scan.triton.operators import NONFINITE


@triton.jit
def _widen(items: tl.tuple, extra: tl.tuple) -> tl.tuple:
    return items[0].to(tl.float64), items[1].to(tl.float64)


@triton.jit
def _first_two_parts(state: tl.tuple) -> tl.tuple:
    return state[0], state[1]


@triton.jit
def _add(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    return earlier[0] + later[0], earlier[1] + later[1]


SUM = TritonForm(lift=_widen, combine=_add, result=_first_two_parts, rest_of_identity=(0,))


@triton.jit
def _times(x: tl.tuple, y: tl.tuple) -> tl.tuple:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@triton.jit
def _is_zero(x: tl.tuple) -> tl.tensor:
    return (x[0] == 0) & (x[1] == 0)


@triton.jit
def _lift_factor(items: tl.tuple, extra: tl.tuple) -> tl.tuple:
    real, imag = _widen(items, extra)
    return real, imag, tl.where((real - real != 0) | (imag - imag != 0), NONFINITE, 0)


@triton.jit
def _multiply(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    real, imag = _times(earlier, later)
    flags = earlier[2] | later[2]
    absorbs = (_is_zero(earlier) | _is_zero(later)) & (flags & NONFINITE == 0)  # a product that overflowed
    return tl.where(absorbs, 0, real), tl.where(absorbs, 0, imag), flags


PROD = replace(SUM, lift=_lift_factor, combine=_multiply, rest_of_identity=(0, 0), has_flags=True)


@triton.jit
def _lift_map(items: tl.tuple, slopes: tl.tuple) -> tl.tuple:
    """The state is the value, the slope and the flags. A zero slope is a head."""
    real, imag = _widen(items, slopes)
    slope = _widen(slopes, items)
    zero_or_nan = slope[0] * 0 + slope[1] * 0  # an infinite or NaN slope leaves no finite state, not even of zero
    return real + zero_or_nan, imag + zero_or_nan, slope[0], slope[1], tl.where(_is_zero(slopes), HEAD, 0)


@triton.jit
def _compose_maps(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    real, imag = _times(earlier, later[2:4])
    is_zero = _is_zero(earlier)  # such a state outlasts a slope that overflowed
    value = tl.where(is_zero, 0, real) + later[0], tl.where(is_zero, 0, imag) + later[1]
    return value + _times(earlier[2:4], later[2:4]) + (earlier[4] | later[4],)


AFFINE = with_head_flags(
    replace(SUM, lift=_lift_map, combine=_compose_maps, rest_of_identity=(0, 1, 0, 0), has_flags=True)
)
