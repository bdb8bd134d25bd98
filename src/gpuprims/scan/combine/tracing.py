"""Runs a `combine` on symbols, which note the torch calls that it makes and compute nothing.

That takes about a microsecond for each call, so it is repeated at every scan, and a changed constant is always seen. It
is plain Python, which torch.compile can follow and guard.
"""

from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor

from gpuprims.runtime.containers import packed_like
from gpuprims.scan.combine.lowering import REFERENCE, Step, dtype_after, lower

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_METHODS = [
    *[f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")],
    *[f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "getitem")],
]


class _Trace:
    def __init__(self, dtypes: tuple[torch.dtype, ...], device: torch.device) -> None:
        self.dtypes, self.device = dtypes, device
        self.steps: list[Step] = []

    def note(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Symbol":
        keywords = tuple([(name, self._describe(value)) for name, value in kwargs.items() if name != "device"])
        self.steps.append((function, tuple([self._describe(value) for value in args]), keywords))
        return Symbol(self, 2 * len(self.dtypes) + len(self.steps) - 1)

    def _describe(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, Symbol):
            if value.trace is not self:
                raise NotImplementedError("combine uses a state that it has kept from another scan")
            return REFERENCE, value.number
        if isinstance(value, (Tensor, numpy.ndarray)):
            raise NotImplementedError(
                f"combine captures a tensor of shape {list(value.shape)}; pass it as a part of xs, or use a number"
            )
        if isinstance(value, (bool, int, float, complex, numpy.generic, torch.SymInt, torch.SymFloat)):
            return "number", repr(_plain_number(value))  # as text, 0.0, -0.0 and False differ, and NaN equals itself
        if isinstance(value, torch.device):
            return "option", "cpu"
        is_plain = value is None or isinstance(value, (str, torch.dtype, torch.memory_format)) or value == ()
        return "option", value if is_plain else Ellipsis  # which torch will refuse


def _plain_number(number: Any) -> Any:
    if isinstance(number, numpy.generic):
        return number.item()
    if not torch.compiler.is_compiling() or isinstance(number, complex):
        return number
    from torch.fx.experimental.symbolic_shapes import guard_scalar  # slow to import

    return guard_scalar(number)


class Symbol:
    """Stands for one part of one state."""

    __array_ufunc__ = None  # so that a numpy number leaves an operator to us
    shape, ndim = torch.Size(), 0

    def __init__(self, trace: _Trace, number: int) -> None:
        self.trace, self.number = trace, number

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> "Symbol":
        kwargs = kwargs or {}
        for value in (*args, *kwargs.values()):
            if isinstance(value, Symbol):
                return value.trace.note(function, args, kwargs)
        raise _not_elementwise(function.__name__)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(Tensor, name, None)):
            raise AttributeError(f"a state of combine has no attribute {name!r}")
        return lambda *args, **kwargs: self.trace.note(name, (self, *args), kwargs)

    @property
    def dtype(self) -> torch.dtype:
        return dtype_after(self.trace.dtypes, tuple(self.trace.steps), self.number)

    @property
    def device(self) -> torch.device:
        return self.trace.device

    @property
    def real(self) -> "Symbol":
        return self.trace.note(torch.real, (self,), {})

    @property
    def imag(self) -> "Symbol":
        return self.trace.note(torch.imag, (self,), {})

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def __bool__(self) -> bool:
        raise NotImplementedError("combine branches on a value, or reads one as a number; use torch.where")

    def __iter__(self) -> Any:
        raise TypeError("combine unpacks a state that is one tensor; give xs as a tuple")

    __float__ = __int__ = __index__ = item = tolist = __bool__


def _not_elementwise(name: str) -> Exception:
    return NotImplementedError(f"combine calls {name}, which is no elementwise operation that a scan can compile")


def _method(name: str) -> Callable[..., Symbol]:
    return lambda self, *args: self.trace.note(name, (self, *args), {})


for _name in _METHODS:
    setattr(Symbol, _name, _method(_name))


def trace(combine: Callable[[Any, Any], Any], xs: Any, parts: list[Tensor]) -> str:
    """The encoded program of `combine`. Its states have the form of `xs`, which is one of `parts`, or holds them."""
    record, count = _Trace(tuple([part.dtype for part in parts]), parts[0].device), len(parts)
    earlier, later = ([Symbol(record, first + at) for at in range(count)] for first in (0, count))
    result = combine(packed_like(xs, earlier), packed_like(xs, later))
    results = result if isinstance(result, (tuple, list)) else (result,)
    if len(results) != count or not all(isinstance(each, Symbol) and each.trace is record for each in results):
        raise TypeError(
            f"combine must return a state like xs: {count} tensor{'s' * (count > 1)} made from its arguments"
        )
    return lower(record.dtypes, tuple(record.steps), tuple([each.number for each in results]))
