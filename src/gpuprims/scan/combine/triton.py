"""Prints a program as a Triton form. Its state is the program's scalars and a word of flags."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from gpuprims.runtime.triton import from_bits, number_bits, to_bits, triton_dtype  # noqa: F401  (for printed code)
from gpuprims.runtime.triton.forms import TritonForm, jit_from_source, select
from gpuprims.scan.combine.program import FUNCTIONS, OPS, Program

HAS_ITEMS = tl.constexpr(2)  # which the identity lacks


@triton.jit
def divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.div_rn(x, y) if x.dtype == tl.float32 else x / y


@triton.jit
def square_root(x: tl.tensor) -> tl.tensor:
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def divide_integers(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Padding may bring a zero divisor."""
    return x // tl.where(y == 0, 1, y).to(y.dtype)


@triton.jit
def truncated_remainder(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return libdevice.fmod(x, y) if x.dtype.is_floating() else x % tl.where(y == 0, 1, y).to(y.dtype)


@triton.jit
def maximum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where((y > x) | (y != y), y, x)


@triton.jit
def minimum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where((y < x) | (y != y), y, x)


@triton.jit
def absolute(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def shift_left(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    fits = (y >= 0) & (y < x.dtype.primitive_bitwidth)
    return tl.where(fits, x << tl.where(fits, y, 0).to(x.dtype), 0)


@triton.jit
def shift_right(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    wide = tl.where((y >= 0) & (y < x.dtype.primitive_bitwidth), y.to(tl.int64), 63)
    return x.to(tl.int64) >> wide


@triton.jit
def log_add_exp(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    gap = tl.where(x == y, 0, -tl.abs(x - y))  # equal infinities have no difference
    return maximum(x, y) + libdevice.log1p(tl.exp(gap))


@triton.jit
def unless_empty(both: tl.tuple, earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    FLAGS: tl.constexpr = len(later) - 1
    joined = select(later[FLAGS] & HAS_ITEMS == 0, earlier[:FLAGS], both)
    joined = select(earlier[FLAGS] & HAS_ITEMS == 0, later[:FLAGS], joined)
    return joined + (earlier[FLAGS] | later[FLAGS],)  # noqa: RUF005  (Triton has no starred tuples)


def needs_libdevice(program: Program) -> bool:
    """Which Triton's interpreter lacks."""
    return any(
        op == "logaddexp" or (op == "fmod" and dtype.is_floating_point) or "libdevice" in OPS[op].triton
        for op, dtype, _ in program.nodes
        if op != "constant"
    )


def is_long(program: Program) -> bool:
    """In machine code, where a function of the library counts as many operations."""
    return len(program.nodes) > 16 or any(op in FUNCTIONS for op, _, _ in program.nodes)


def _type(dtype: torch.dtype) -> str:
    return f"tl.{triton_dtype(dtype).name.replace('fp', 'float')}"


def _held_type(dtype: torch.dtype) -> str:
    """A scan shuffles whole words."""
    return _type(dtype if dtype.itemsize >= 4 else torch.int32)


def _literal(number: float, dtype: torch.dtype) -> str:
    """A float goes by its bits, which also serves infinities, NaN and -0.0."""
    wide = f"tl.full(later[0].shape, {number_bits(number, dtype)}, tl.int64)"
    return f"from_bits({wide}, tl.float64)" if dtype.is_floating_point else wide


def _tuple(values: Sequence[str]) -> str:
    return f"({', '.join(values)},)"


def form_of(program: Program) -> TritonForm:
    dtypes, count = program.dtypes, len(program.dtypes)
    lines = [
        f"v{at} = {'later' if at >= count else 'earlier'}[{at % count}].to({_type(dtypes[at % count])})"
        for at in range(2 * count)
    ]
    for at, (op, dtype, operands) in enumerate(program.nodes, 2 * count):
        value = (
            _literal(operands[0], dtype) if op == "constant" else OPS[op].triton.format(*[f"v{x}" for x in operands])
        )
        lines.append(f"v{at} = ({value}).to({_type(dtype)})")
    both = _tuple([f"v{at}.to({_held_type(dtype)})" for at, dtype in zip(program.results, dtypes, strict=True)])
    lifted = [f"items[{at}].to({_held_type(dtype)})" for at, dtype in enumerate(dtypes)]
    flags = "tl.full(items[0].shape, HAS_ITEMS, tl.int32)"
    return TritonForm(
        lift=jit_from_source("items, extra", [f"return {_tuple([*lifted, flags])}"], globals()),
        combine=jit_from_source("earlier, later", [*lines, f"return unless_empty({both}, earlier, later)"], globals()),
        result=jit_from_source("state", [f"return state[:{count}]"], globals()),
        rest_of_identity=(0,) * count,
        has_flags=True,
    )
