"""Head flags: a bitmap of them from the offsets, and a segmented operator of any operator, with a flag in its state.

The state of a range then covers its items since its last head, and the flag says whether the range has a head.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime import torch_internals
from gpuprims.runtime.offsets import MALFORMED_OFFSETS
from gpuprims.runtime.problem import TensorSpec, ceil_div
from gpuprims.runtime.triton.forms import JitFunction, TritonForm, instantiate, select
from gpuprims.runtime.triton.launch import launcher
from gpuprims.scan.problem import Scan

HEAD = tl.constexpr(1)
OFFSETS_PER_PROGRAM = 256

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


@triton.jit(do_not_specialize=["count", "length"])
def set_head_bits(
    Offsets: tl.tensor,
    Heads: tl.tensor,
    Valid: tl.tensor,
    count: tl.int64,
    length: tl.int64,
    REVERSE: tl.constexpr,
    EXCLUSIVE: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    offset = tl.load(Offsets + at, at < count, 0).to(tl.int64)
    previous = tl.load(Offsets + at - 1, (at > 0) & (at < count), -1).to(tl.int64)
    is_inside = (offset >= 0) & (offset <= length)
    tl.store(Valid + 0 * at, 0, (offset < previous) | ~is_inside)
    step = length - offset if REVERSE else offset
    is_new = (at < count) & is_inside & (offset != previous)
    tl.atomic_or(Heads + (step >> 5), 1 << (step & 31).to(tl.int32), is_new, sem="relaxed")
    if EXCLUSIVE:  # it reads an identity at each head, and needs one at the first step too
        tl.atomic_or(Heads + 0 * at, 1, at == 0, sem="relaxed")


@triton.jit
def load_head_bits(Heads: tl.tensor, step: tl.tensor, length: tl.tensor) -> tl.tensor:
    """Bit i is the flag of `step + i`, up to the next multiple of 32."""
    return tl.load(Heads + (step >> 5), step < length, 0) >> (step & 31).to(tl.int32)


def prepare_head_bits(problem: Scan) -> Callable[[Tensor], Tensor]:
    """The launch checks the offsets, and gives a bit for each step of the scan."""
    sizes = (problem.offset_count, problem.length, problem.reverse, problem.exclusive, OFFSETS_PER_PROGRAM)
    kernel = launcher(set_head_bits, ceil_div(problem.offset_count, OFFSETS_PER_PROGRAM), 4, *sizes)
    allocate = problem.allocator(TensorSpec.contiguous((problem.length // 32 + 1,), torch.int32))

    def launch(offsets: Tensor) -> Tensor:
        heads, valid = allocate().zero_(), offsets.new_ones((), dtype=torch.int8)
        kernel(offsets, heads, valid)
        torch_internals.assert_async(valid, MALFORMED_OFFSETS)
        return heads

    return launch
