"""Makes a segmented operator of any operator, by adding a head flag to its state.

The state of a range then covers its items since its last head, and the flag says whether the range has a head.
"""

import functools
from dataclasses import replace

import triton
import triton.language as tl

from gpuprims.runtime.triton.forms import JitFunction, TritonForm, instantiate, select

HEAD = tl.constexpr(1)

_wrapped: JitFunction = None  # see `instantiate`


def _lift_and_add_flags(items: tl.tensor, extra: tl.tensor) -> tl.tuple:
    state = _wrapped(items, extra)
    return state + (tl.zeros(state[0].shape, tl.int32),)  # noqa: RUF005  (Triton has no starred tuples)


def _combine_and_add_flags(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    FLAGS: tl.constexpr = len(later) - 1
    both = _wrapped(earlier[:FLAGS], later[:FLAGS]) + (earlier[FLAGS] | later[FLAGS],)  # noqa: RUF005
    return select(later[FLAGS] & HEAD != 0, later, both)


def _combine_with_own_flags(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    return select(later[len(later) - 1] & HEAD != 0, later, _wrapped(earlier, later))


@functools.cache
def with_head_flags(form: TritonForm) -> TritonForm:
    """A form that has flags already shares their word, which saves a register and a shuffle for each item."""
    fast_path = form.fast_path and with_head_flags(form.fast_path)
    form = replace(form, reduce=None, scan=None, fast_path=fast_path)  # those two would ignore the heads
    if form.has_flags:
        return replace(form, combine=instantiate(_combine_with_own_flags, form.combine))
    return replace(
        form,
        lift=instantiate(_lift_and_add_flags, form.lift),
        combine=instantiate(_combine_and_add_flags, form.combine),
        rest_of_identity=(*form.rest_of_identity, 0),
        has_flags=True,
    )


@triton.jit
def mark_heads(state: tl.tuple, heads: tl.tensor) -> tl.tuple:
    FLAGS: tl.constexpr = len(state) - 1
    return state[:FLAGS] + (state[FLAGS] | tl.where(heads, HEAD, 0),)  # noqa: RUF005
