"""The associative operators of Triton's scans and reductions, named by a constexpr string.

A run sums up a range of items. It is a tuple: the state since the range's last head, and then its flags.
"""

import triton
import triton.language as tl

from gpuprims.runtime.triton import pick

HEAD = tl.constexpr(1)  # a segment starts in the range
NONFINITE = tl.constexpr(2)  # an item is inf or NaN, as opposed to a partial product that overflowed


@triton.jit
def _unless_head(both: tl.tensor, earlier_flags: tl.tensor, later: tl.tensor, later_flags: tl.tensor) -> tl.tuple:
    restarts = later_flags & HEAD != 0
    return tl.where(restarts, later, both), tl.where(restarts, later_flags, earlier_flags | later_flags)


@triton.jit
def _sum(earlier: tl.tensor, earlier_flags: tl.tensor, later: tl.tensor, later_flags: tl.tensor) -> tl.tuple:
    return _unless_head(earlier + later, earlier_flags, later, later_flags)


@triton.jit
def _prod(earlier: tl.tensor, earlier_flags: tl.tensor, later: tl.tensor, later_flags: tl.tensor) -> tl.tuple:
    both = earlier * later
    if both.dtype.is_floating():  # zero absorbs an overflow
        absorbs = (both != both) & ((earlier_flags | later_flags) & NONFINITE == 0)
        both = tl.where(absorbs, tl.where(earlier == 0, earlier, later), both)
    return _unless_head(both, earlier_flags, later, later_flags)


@triton.jit
def _max(earlier: tl.tensor, earlier_flags: tl.tensor, later: tl.tensor, later_flags: tl.tensor) -> tl.tuple:
    both = tl.where((later > earlier) | (later != later), later, earlier)
    return _unless_head(both, earlier_flags, later, later_flags)


@triton.jit
def _min(earlier: tl.tensor, earlier_flags: tl.tensor, later: tl.tensor, later_flags: tl.tensor) -> tl.tuple:
    both = tl.where((later < earlier) | (later != later), later, earlier)
    return _unless_head(both, earlier_flags, later, later_flags)


@triton.jit
def lift(items: tl.tensor, heads: tl.tensor) -> tl.tuple:
    """The run of each item alone."""
    flags = tl.where(heads, HEAD, 0) | tl.where(items - items != 0, NONFINITE, 0)
    return items, flags


@triton.jit
def combine(earlier: tl.tuple, later: tl.tuple, OPERATOR: tl.constexpr) -> tl.tuple:
    if OPERATOR == "sum":
        run = _sum(earlier[0], earlier[1], later[0], later[1])
    elif OPERATOR == "prod":
        run = _prod(earlier[0], earlier[1], later[0], later[1])
    elif OPERATOR == "max":
        run = _max(earlier[0], earlier[1], later[0], later[1])
    else:
        run = _min(earlier[0], earlier[1], later[0], later[1])
    return run


@triton.jit
def scan(run: tl.tuple, AXIS: tl.constexpr, OPERATOR: tl.constexpr, HAS_HEADS: tl.constexpr) -> tl.tuple:
    """Inclusive. Triton cannot compile a combining function that arrives as an argument, hence the ladder."""
    if OPERATOR == "sum" and not HAS_HEADS:
        run = tl.cumsum(run[0], AXIS), tl.zeros_like(run[1])
    elif OPERATOR == "sum":
        run = tl.associative_scan(run, AXIS, _sum)
    elif OPERATOR == "prod":
        run = tl.associative_scan(run, AXIS, _prod)
    elif OPERATOR == "max":
        run = tl.associative_scan(run, AXIS, _max)
    else:
        run = tl.associative_scan(run, AXIS, _min)
    return run


@triton.jit
def pick_run(run: tl.tuple, chosen: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    return pick(run[0], chosen, AXIS), pick(run[1], chosen, AXIS)
