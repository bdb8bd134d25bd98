"""Items of several numbers, which lie in several arrays or, if they are complex, side by side in one.

A kernel takes such arrays as a tuple with a pointer for each number, and a constexpr tuple of their strides. It holds
the items as a tuple of tensors. A plain array has None for its strides.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl


def as_reals(tensor: Any) -> Any:
    return torch.view_as_real(tensor) if tensor is not None and tensor.is_complex() else tensor


def strides_of(dtypes: Sequence[torch.dtype]) -> tuple[int, ...]:
    return tuple([1 + dtype.is_complex for dtype in dtypes for _ in range(1 + dtype.is_complex)])


def pointers_of(tensors: Any) -> Any:
    if tensors is None:
        return None
    parts = tensors if isinstance(tensors, tuple) else (tensors,)
    return tuple([half for x in parts for half in (torch.view_as_real(x).unbind(-1) if x.is_complex() else (x,))])


@triton.jit
def load_items(
    X: tl.tensor, at: tl.tensor, mask: tl.tensor, STRIDES: tl.constexpr, EVICTION: tl.constexpr
) -> tl.tensor:
    if STRIDES is None:
        items = tl.load(X + at, mask, 0, eviction_policy=EVICTION)
    else:
        items = ()
        for part in tl.static_range(len(X)):
            items += (tl.load(X[part] + at * STRIDES[part], mask, 0, eviction_policy=EVICTION),)
    return items


@triton.jit
def store_items(Y: tl.tensor, at: tl.tensor, values: tl.tensor, mask: tl.tensor, STRIDES: tl.constexpr) -> None:
    if STRIDES is None:
        tl.store(Y + at, values, mask)
    else:
        for part in tl.static_range(len(Y)):
            tl.store(Y[part] + at * STRIDES[part], values[part], mask)


@triton.jit
def _interleave(steps: tl.tuple) -> tl.tensor:
    SHAPE: tl.constexpr = steps[0].shape
    RUN: tl.constexpr = len(steps)
    box = steps[0]
    if RUN > 1:
        for _ in tl.static_range(RUN.bit_length() - 1):
            pairs: tl.tuple = ()
            for at in tl.static_range(len(steps) // 2):
                both = tl.join(steps[at], steps[at + len(steps) // 2])
                pairs += (tl.reshape(both, (SHAPE[0], SHAPE[1], SHAPE[2], 2 * RUN // len(steps))),)
            steps = pairs
        box = tl.reshape(tl.permute(steps[0], (0, 1, 3, 2)), (SHAPE[0], SHAPE[1] * RUN, SHAPE[2]))
    return box


@triton.jit
def interleave_steps(steps: tl.tuple, STRIDES: tl.constexpr) -> tl.tensor:
    """From items of [rows, runs, columns] for each step of the runs, to those of [rows, steps, columns]."""
    if STRIDES is None:
        box = _interleave(steps)
    else:
        box = ()
        for part in tl.static_range(len(STRIDES)):
            own: tl.tuple = ()
            for turn in tl.static_range(len(steps)):
                own += (steps[turn][part],)
            box += (_interleave(own),)
    return box
