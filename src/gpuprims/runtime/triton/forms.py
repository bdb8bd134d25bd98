"""An operator's Triton form, which a kernel takes as one constexpr argument, and what kernels do with its states.

A state is a tuple of tensors of one shape. A kernel calls `OPERATOR.lift`, `OPERATOR.combine` and `OPERATOR.result`
itself, and scans and reduces through the functions here.
"""

import functools
import hashlib
import linecache
import re
import types
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import triton
import triton.language as tl

from gpuprims.runtime.triton import pick

JitFunction = Any  # Triton's interpreter has a class of its own

_wrapped: JitFunction = None  # in a template, the function that `instantiate` was given


def instantiate(template: Callable[..., Any], wrapped: JitFunction) -> JitFunction:
    """A jit function with the code of `template`, in which the global `_wrapped` is `wrapped`.

    Triton cannot compile a closure, and the combining function of a scan takes nothing but tensors.
    """
    function = types.FunctionType(template.__code__, {**template.__globals__, "_wrapped": wrapped})
    function.__annotations__ = template.__annotations__
    # Within a kernel, Triton tells functions apart by their qualified names.
    function.__qualname__ = re.sub(r"\W", "_", f"{template.__name__}_{wrapped.fn.__module__}_{wrapped.fn.__qualname__}")
    return type(wrapped)(function)


def jit_from_source(parameters: str, lines: list[str], scope: dict[str, Any], salt: str = "") -> JitFunction:
    """A jit function of code that this package has printed. It is named by that code and `salt`.

    Triton reads a function's source, which Python looks for in the line cache.
    """
    body = "".join(f"    {line}\n" for line in lines)
    name = f"generated_{hashlib.sha256((parameters + body + salt).encode()).hexdigest()[:24]}"
    source, file, scope = f"def {name}({parameters}):\n{body}", f"<{name}>", dict(scope)
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), scope)
    return type(pick)(scope[name])  # of the kind, compiled or interpreted, that the package's other functions are


def _flattened(combine: JitFunction, parts: int) -> JitFunction:
    """Triton passes a combining function the parts of both states one by one, and has no variadic functions."""
    earlier, later = ("".join(f"{side}{part}, " for part in range(parts)) for side in "ab")
    scope = {**globals(), "_wrapped": combine}
    return jit_from_source(
        earlier + later,
        [f"return _wrapped(({earlier}), ({later}))"],
        scope,
        combine.fn.__module__ + combine.fn.__qualname__,
    )


@triton.jit
def _item_alone(items: tl.tensor, extra: tl.tensor) -> tl.tuple:
    return (items,)


@triton.jit
def _first_part(state: tl.tuple) -> tl.tensor:
    return state[0]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TritonForm:
    """The functions are jit functions."""

    combine: JitFunction  # (earlier, later) -> state
    lift: JitFunction = _item_alone  # (items, extra) -> state, where the primitive says what `extra` is
    result: JitFunction = _first_part  # (state) -> values
    rest_of_identity: tuple[float, ...] = ()  # a number for each part but the first, which is Operator.identity

    # Optional: (state, AXIS) -> state, faster than by `combine`. `reduce` keeps the axis, with size 1.
    reduce: JitFunction = None
    scan: JitFunction = None

    # The last part is an int32 of flags, all 0 in the identity. Its lowest bit is kept for a scan's head flag.
    has_flags: bool = False
    # A cheaper form with the same state. A scan takes it for a tile unless `leaves_fast_path(extras, carry)`, a scalar.
    fast_path: "TritonForm | None" = None
    leaves_fast_path: JitFunction = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "flat_combine", _flattened(self.combine, len(self.rest_of_identity) + 1))

    @functools.cached_property
    def cache_key(self) -> str:
        """Triton's caches key a constexpr by this or by its repr, so both change with the source of any function."""
        values = [self.flat_combine, *(getattr(self, field.name) for field in fields(self))]  # type: ignore[attr-defined]
        content = repr([getattr(value, "cache_key", value) for value in values])
        return f"form_{hashlib.sha256(content.encode()).hexdigest()[:24]}"

    def __repr__(self) -> str:
        return self.cache_key


@triton.jit
def identity(like: tl.tuple, FIRST: tl.constexpr, OPERATOR: tl.constexpr) -> tl.tuple:
    """The state of no items, with the shape and dtypes of `like`. `FIRST` is the operator's identity."""
    state: tl.tuple = (tl.full(like[0].shape, FIRST, like[0].dtype),)
    for part in tl.static_range(1, len(like)):
        state += (tl.full(like[0].shape, OPERATOR.rest_of_identity[part - 1], like[part].dtype),)
    return state


@triton.jit
def scan(state: tl.tuple, AXIS: tl.constexpr, OPERATOR: tl.constexpr) -> tl.tuple:
    """Inclusive."""
    if OPERATOR.scan is not None:
        state = OPERATOR.scan(state, AXIS)
    elif len(state) == 1:  # given a tuple of one, the compiler and the interpreter return different things
        state = (tl.associative_scan(state[0], AXIS, OPERATOR.flat_combine),)
    else:
        state = tl.associative_scan(state, AXIS, OPERATOR.flat_combine)
    return state


@triton.jit
def reduce(state: tl.tuple, AXIS: tl.constexpr, OPERATOR: tl.constexpr) -> tl.tuple:
    """Combines all the states along `AXIS`, which stays with size 1. The operator must commute."""
    if OPERATOR.reduce is not None:
        state = OPERATOR.reduce(state, AXIS)
    elif len(state) == 1:
        state = (tl.reduce(state[0], AXIS, OPERATOR.flat_combine, keep_dims=True),)
    else:
        state = tl.reduce(state, AXIS, OPERATOR.flat_combine, keep_dims=True)
    return state


@triton.jit
def select(condition: tl.tensor, chosen: tl.tuple, otherwise: tl.tuple) -> tl.tuple:
    """tl.where for states."""
    state: tl.tuple = ()
    for part in tl.static_range(len(chosen)):
        state += (tl.where(condition, chosen[part], otherwise[part]),)
    return state


@triton.jit
def pick_state(state: tl.tuple, chosen: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    """`pick` for states."""
    picked: tl.tuple = ()
    for part in tl.static_range(len(state)):
        picked += (pick(state[part], chosen, AXIS),)
    return picked


@triton.jit
def gather_state(state: tl.tuple, index: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    """tl.gather for states."""
    gathered: tl.tuple = ()
    for part in tl.static_range(len(state)):
        gathered += (tl.gather(state[part], tl.broadcast_to(index, state[part].shape), AXIS),)
    return gathered
