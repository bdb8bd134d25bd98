"""Symbolic sizes, with which one plan serves many shapes.

The checks, the choice of a kernel and its preparation are plain Python on sizes. They run once on `Size`s, which record
their arithmetic, and a guard for every branch that they decide. The record is compiled to a straight-line program. For
other sizes that pass the guards, it computes all that the launch needs, which is called the frame.

So code that plans has two rules. A launch reads sizes only through `later`. And whatever needs a real int, such as
`range` or `int`, makes a guard of that very value, so it should be given only numbers that take few values.
"""

import dataclasses
import functools
import math
import operator
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Frame = list[Any]
Program = Callable[..., Frame | int]  # gives the number of the guard that failed, if one did

_VARIABLE = re.compile(r"\bv\d+\b")


class _Running(threading.local):
    frame: Frame | None = None


running = _Running()  # a plan sets the frame around its launch
_current_trace: ContextVar["Trace | None"] = ContextVar("current_trace", default=None)


class Size:
    """A number that depends on a call's sizes. It is no subclass of int, or C code would read it unrecorded."""

    __slots__ = ("code", "example", "trace")

    def __init__(self, trace: "Trace", code: str, example: Any) -> None:
        self.trace, self.code, self.example = trace, code, example

    def __bool__(self) -> bool:
        self.trace.guard(self.code if self.example else f"not {self.code}")
        return bool(self.example)

    def __index__(self) -> int:
        return operator.index(pin(self))

    def __hash__(self) -> int:
        return hash(pin(self))

    def __format__(self, specification: str) -> str:
        return format(pin(self), specification)

    def __repr__(self) -> str:
        return repr(pin(self))

    def __neg__(self) -> "Size":
        return self.trace.assign(f"-{self.code}", -self.example)

    def __floor__(self) -> "Size":
        return self.trace.call(math.floor, self)

    def bit_length(self) -> "Size":
        return self.trace.assign(f"({self.code}).bit_length()", self.example.bit_length())


def _define_operator(name: str, symbol: str, neutral: int | None = None, commutes: bool = False) -> None:
    function = getattr(operator, f"__{name}__")

    def apply(left: Any, right: Any) -> Any:
        if not isinstance(left, (Size, int, float)) or not isinstance(right, (Size, int, float)):
            return NotImplemented
        if commutes and not isinstance(left, Size):
            left, right = right, left
        if type(right) is int and right == neutral and type(left.example) is int:
            return left
        trace = (left if isinstance(left, Size) else right).trace
        codes = trace.code_of(left), trace.code_of(right)
        result = function(example_of(left), example_of(right))
        if type(result) is bool:  # a comparison usually ends in one guard, so it gets no variable
            return result if codes[0] == codes[1] else Size(trace, f"({codes[0]} {symbol} {codes[1]})", result)
        return trace.assign(f" {symbol} ".join(sorted(codes) if commutes else codes), result)

    setattr(Size, f"__{name}__", apply)
    setattr(Size, f"__r{name}__", lambda right, left: apply(left, right))


_define_operator("add", "+", neutral=0, commutes=True)
_define_operator("mul", "*", neutral=1, commutes=True)
_define_operator("sub", "-", neutral=0)
_define_operator("floordiv", "//", neutral=1)
_define_operator("lshift", "<<", neutral=0)
for _name, _symbol in {"truediv": "/", "mod": "%", "rshift": ">>", "or": "|", "and": "&"}.items():
    _define_operator(_name, _symbol)
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_operator(_name, _symbol)


class Trace:
    """The record of one run of the planning."""

    def __init__(self) -> None:
        self._parameters: list[str] = []
        self._steps: dict[str, Size | None] = {}  # by code: the variable that it is assigned to, or None for a guard
        self._frame: list[str] = []
        self._constants: dict[str, Any] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _current_trace.set(self)
        try:
            yield
        finally:
            _current_trace.reset(token)

    def parameter(self, example: Any) -> Any:
        """The program's next parameter, which is an int or a tuple of them."""
        name = f"p{len(self._parameters)}"
        self._parameters.append(name)
        if isinstance(example, int):
            return Size(self, name, example)
        return tuple([self.assign(f"{name}[{at}]", item) for at, item in enumerate(example)])

    def assign(self, code: str, example: Any) -> Size:
        self._require_recording()
        return self._steps.setdefault(code, Size(self, f"v{len(self._steps)}", example))  # type: ignore[return-value]

    def guard(self, condition: str) -> None:
        self._require_recording()
        self._steps.setdefault(f"not ({condition})")

    def call(self, function: Callable[..., Any], *arguments: Any) -> Size:
        code = f"{self.code_of(function)}({', '.join(map(self.code_of, arguments))})"
        return self.assign(code, function(*map(example_of, arguments)))

    def add_to_frame(self, value: Any) -> int:
        self._frame.append(self.code_of(value))
        return len(self._frame) - 1

    def code_of(self, value: Any) -> str:
        """Only numbers are written out. Other constants are referred to by name."""
        if isinstance(value, Size):
            return value.code
        if type(value) is int:
            return f"({value})" if value < 0 else str(value)
        if not is_symbolic(value):
            self._constants[f"c{id(value)}"] = value
            return f"c{id(value)}"
        parts = "".join(f"{self.code_of(part)}, " for part in _parts(value))
        return f"({parts})" if type(value) is tuple else f"{self.code_of(type(value))}({parts})"

    def compile(self) -> Program:
        """Leaves out what neither a guard nor the frame uses."""
        lines = [f"return [{', '.join(self._frame)}]"]
        used = set(_VARIABLE.findall(lines[0]))
        for number, (code, variable) in reversed(list(enumerate(self._steps.items()))):
            if variable is None or variable.code in used:
                lines.append(f"if {code}: return {number}" if variable is None else f"{variable.code} = {code}")
                used.update(_VARIABLE.findall(code))
        scope = dict(self._constants)
        exec("\n ".join([f"def program({', '.join(self._parameters)}):", *reversed(lines)]), scope)
        return scope["program"]

    def _require_recording(self) -> None:
        if _current_trace.get() is not self:
            raise RuntimeError("a launch has used a size from its preparation; it must read that through `later`")


def _parts(value: Any) -> tuple[Any, ...]:
    if dataclasses.is_dataclass(type(value)):
        return tuple([getattr(value, field.name) for field in dataclasses.fields(value)])
    return value if isinstance(value, tuple) else ()


def is_symbolic(value: Any) -> bool:
    """Whether it is a Size, or a tuple or a dataclass that holds one."""
    return isinstance(value, Size) or any(map(is_symbolic, _parts(value)))


def example_of(value: Any) -> Any:
    return value.example if isinstance(value, Size) else value


def pin(value: Any) -> Any:
    """The plain value of a Size, or of a tuple of them. The plan then serves only sizes that give the same one."""
    if isinstance(value, Size):
        bool(value if type(value.example) is bool else value == value.example)
        return value.example
    return tuple(map(pin, value)) if type(value) is tuple else value


def later[Value](value: Value) -> Callable[[], Value]:
    """For a launch: a function that gives `value` at the sizes of the running call."""
    trace = _current_trace.get()
    if trace is None or not is_symbolic(value):
        return lambda: value
    slot = trace.add_to_frame(value)
    return lambda: running.frame[slot]  # type: ignore[index]


def partial_later(function: Callable[..., Any], *leading: Any) -> Callable[..., Any]:
    """functools.partial, with `leading` at the sizes of the running call. It spares each call the one to `later`."""
    trace = _current_trace.get()
    if trace is None or not is_symbolic(leading):
        return functools.partial(function, *leading)
    slot = trace.add_to_frame(leading)
    return lambda *others: function(*running.frame[slot] + others)  # type: ignore[index]


def opaque[Value](function: Callable[..., Value]) -> Callable[..., Value]:
    """Makes a pure function of numbers one step of a trace, so that it may branch and loop without any guard."""

    @functools.wraps(function)
    def traced(*arguments: Any) -> Any:
        trace = _current_trace.get()
        return trace.call(function, *arguments) if trace and is_symbolic(arguments) else function(*arguments)

    return traced


def _extreme(symbol: str, function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def of_two(left: Any, right: Any) -> Any:
        if not isinstance(left, Size) and not isinstance(right, Size):
            return function(left, right)
        trace = (left if isinstance(left, Size) else right).trace
        code = "{0} if {0} {2} {1} else {1}".format(trace.code_of(left), trace.code_of(right), symbol)
        return trace.assign(code, function(example_of(left), example_of(right)))

    return lambda *values: functools.reduce(of_two, values)


# Unlike the built-ins these make no guard, so one plan serves the sizes on both sides of a limit.
sym_min, sym_max = _extreme("<=", min), _extreme(">=", max)
gcd, isqrt = opaque(math.gcd), opaque(math.isqrt)
