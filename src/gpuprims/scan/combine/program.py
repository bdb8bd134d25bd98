"""A straight-line program of real scalar operations, which joins two states."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims.runtime.checks import INT64_LIMIT
from gpuprims.runtime.problem import INTEGERS

SCALAR_DTYPES = {str(dtype): dtype for dtype in (torch.bool, *INTEGERS, torch.float32, torch.float64)}
MAX_NODES = 4096


class Op(NamedTuple):
    """Its operands have the dtype that it computes in, except the first of `where`."""

    torch: Callable[..., Tensor]
    cuda: str
    triton: str
    operands: int = 1


def _infix(function: Callable[..., Tensor], symbol: str, cuda: str | None = None) -> Op:
    return Op(function, cuda or f"{{}} {symbol} {{}}", f"{{}} {symbol} {{}}", 2)


def _helper(function: Callable[..., Tensor], name: str, operands: int = 2) -> Op:
    """An op that calls the function of this name in cuda/generated.cuh, or in triton.py."""
    places = ", ".join(["{}"] * operands)
    return Op(function, f"{name}({places})", f"{name}({places})", operands)


def _library(name: str, module: str = "libdevice", operands: int = 1, function: Any = None) -> Op:
    places = ", ".join(["{}"] * operands)
    return Op(function or getattr(torch, name), f"{name}({places})", f"{module}.{name}({places})", operands)


COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
FUNCTIONS = {
    **{name: _library(name, "tl") for name in ("exp", "log", "log2", "sin", "cos", "erf", "floor", "ceil")},
    **{name: _library(name) for name in ("expm1", "log1p", "exp2", "log10", "tan", "tanh", "atan", "trunc")},
    "round": _library("rint", function=torch.round),
    **{name: _library(name, operands=2) for name in ("pow", "atan2", "copysign")},
    # These have right derivatives at zero or infinity only as torch's own ops.
    "hypot": _library("hypot", operands=2, function=lambda x, y: torch.complex(*torch.broadcast_tensors(x, y)).abs()),
    "sigmoid": Op(torch.sigmoid, "1 / (1 + exp(-{}))", "1 / (1 + tl.exp(-{}))"),
    "logaddexp": _helper(torch.logaddexp, "log_add_exp"),
}
OPS = {
    "add": _infix(torch.add, "+", "wrapping_add({}, {})"),
    "sub": _infix(torch.sub, "-", "wrapping_subtract({}, {})"),
    "mul": _infix(torch.mul, "*", "wrapping_multiply({}, {})"),
    "div": _helper(torch.div, "divide"),
    "div_trunc": _helper(functools.partial(torch.div, rounding_mode="trunc"), "divide_integers"),
    "fmod": _helper(torch.fmod, "truncated_remainder"),
    "maximum": _helper(torch.maximum, "maximum"),
    "minimum": _helper(torch.minimum, "minimum"),
    "abs": _helper(torch.abs, "absolute", 1),
    "bitwise_and": _infix(torch.bitwise_and, "&"),
    "bitwise_or": _infix(torch.bitwise_or, "|"),
    "bitwise_xor": _infix(torch.bitwise_xor, "^"),
    "bitwise_left_shift": _helper(torch.bitwise_left_shift, "shift_left"),
    "bitwise_right_shift": _helper(torch.bitwise_right_shift, "shift_right"),
    **{name: _infix(getattr(torch, name), symbol) for name, symbol in COMPARISONS.items()},
    "where": Op(torch.where, "{} ? {} : {}", "tl.where({}, {}, {})", 3),
    "cast": Op(lambda x: x, "{}", "{}"),
    "sqrt": _helper(torch.sqrt, "square_root", 1),
    **FUNCTIONS,
}


class Node(NamedTuple):
    op: str  # of OPS, or "constant"
    dtype: torch.dtype  # of its result
    operands: tuple[Any, ...]  # the numbers of earlier values, or a constant's own number


class Program(NamedTuple):
    """Values are numbered: the earlier state's scalars, then the later state's, and then the nodes."""

    dtypes: tuple[torch.dtype, ...]  # of a state's scalars
    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    def encode(self) -> str:
        """As the registered op takes it, and as an exported graph holds it."""
        return json.dumps(self, default=str, separators=(",", ":"))

    def run(self, earlier: Sequence[Tensor], later: Sequence[Tensor]) -> tuple[Tensor, ...]:
        values = [*earlier, *later]
        for op, dtype, operands in self.nodes:
            if op == "constant":
                values.append(torch.full((), operands[0], dtype=dtype, device=later[0].device))
            else:
                values.append(OPS[op].torch(*[values[at] for at in operands]).to(dtype))
        return tuple([values[at].expand(later[0].shape) for at in self.results])

    def float_sources(self) -> list[set[int]]:
        """For each result, the arguments from which a derivative can reach it."""
        dtypes = [*self.dtypes, *self.dtypes]
        sources = [{at} if dtype.is_floating_point else set() for at, dtype in enumerate(dtypes)]
        for op, dtype, operands in self.nodes:
            has_derivative = dtype.is_floating_point and op != "constant"
            sources.append({source for at in operands for source in sources[at]} if has_derivative else set())
        return [sources[at] for at in self.results]


def _as_scalar(number: Any, dtype: torch.dtype) -> float:
    return bool(number) if dtype == torch.bool else float(number) if dtype.is_floating_point else int(number)


class Builder:
    """Appends nodes to a program. Each is known by its value's number, and equal nodes are made once."""

    def __init__(self, dtypes: Sequence[torch.dtype]) -> None:
        self._state, self._nodes = tuple(dtypes), list[Node]()
        self._numbers: dict[str, int] = {}
        self.dtypes = [*dtypes, *dtypes]  # of every value

    def append(self, op: str, dtype: torch.dtype, *operands: Any) -> int:
        node = Node(op, dtype, operands)
        if (key := repr(node)) not in self._numbers:  # unlike ==, repr tells the zeros apart
            if len(self._nodes) == MAX_NODES:
                raise NotImplementedError(f"combine takes more than {MAX_NODES} scalar operations")
            self._numbers[key] = len(self.dtypes)
            self._nodes.append(node)
            self.dtypes.append(dtype)
        return self._numbers[key]

    def apply(self, op: str, *operands: int) -> int:
        return self.append(op, torch.bool if op in COMPARISONS else self.dtypes[operands[-1]], *operands)

    def constant(self, number: Any, dtype: torch.dtype) -> int:
        """Rounded or wrapped to the dtype."""
        number = _as_scalar(number, dtype)
        wrapped = number if dtype.is_floating_point else (number + INT64_LIMIT) % (2 * INT64_LIMIT) - INT64_LIMIT
        wide = torch.tensor(wrapped, dtype=torch.float64 if dtype.is_floating_point else torch.int64, device="cpu")
        return self.append("constant", dtype, wide.to(dtype).item())

    def cast(self, value: int, dtype: torch.dtype) -> int:
        if dtype == self.dtypes[value]:
            return value
        if dtype == torch.bool:
            return self.apply("ne", value, self.constant(0, self.dtypes[value]))
        return self.append("cast", dtype, value)

    def finish(self, results: Sequence[int]) -> Program:
        return Program(self._state, tuple(self._nodes), tuple(results))


@functools.lru_cache(256)
def decode(text: str) -> Program:
    """The text may come from a saved graph, so only known names and numbers are taken from it."""

    def earlier_values(numbers: Any, count: int, limit: int) -> tuple[int, ...]:
        if len(numbers) != count or not all(type(at) is int and 0 <= at < limit for at in numbers):
            raise ValueError
        return tuple(numbers)

    try:
        names, lines, results = json.loads(text)
        dtypes, nodes = tuple([SCALAR_DTYPES[name] for name in names]), list[Node]()
        for op, name, operands in lines[:MAX_NODES]:
            dtype, known = SCALAR_DTYPES[name], 2 * len(dtypes) + len(nodes)
            if op == "constant":
                nodes.append(Node("constant", dtype, (_as_scalar(operands[0], dtype),)))
            else:
                nodes.append(Node(op, dtype, earlier_values(operands, OPS[op].operands, known)))
        return Program(dtypes, tuple(nodes), earlier_values(results, len(dtypes), 2 * len(dtypes) + len(nodes)))
    except (ValueError, TypeError, LookupError, OverflowError):
        raise ValueError("combine is no program that associative_scan has made") from None


def scalar_dtypes(dtype: torch.dtype) -> tuple[torch.dtype, ...]:
    """The dtypes of the scalars in which a state holds an item. Complex takes two, and 16-bit floats widen."""
    if dtype.is_complex or dtype.is_floating_point:
        return (torch.promote_types(dtype.to_real(), torch.float32),) * (1 + dtype.is_complex)
    return (dtype,)


def as_scalars(parts: Sequence[Tensor]) -> list[Tensor]:
    halves = [half for part in parts for half in ((part.real, part.imag) if part.is_complex() else (part,))]
    return [half.to(scalar_dtypes(half.dtype)[0]) for half in halves]


def from_scalars(scalars: Sequence[Tensor], dtypes: Sequence[torch.dtype]) -> list[Tensor]:
    each = iter(scalars)
    return [(torch.complex(next(each), next(each)) if dtype.is_complex else next(each)).to(dtype) for dtype in dtypes]
