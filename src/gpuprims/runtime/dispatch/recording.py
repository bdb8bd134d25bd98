"""Shows which kernels calls take: `record_calls` as they run, and `explain` before."""

import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from gpuprims.runtime.compiler.spec import Build
from gpuprims.runtime.problem import Problem
from gpuprims.runtime.torch_internals import is_in_backward_pass


@dataclass(frozen=True)
class Call:
    """The backend, kernel and policy that a call takes, and why."""

    name: str  # of the op
    backend: str
    kernel: str
    policy: object = None
    architecture: str | None = None
    reasons: tuple[str, ...] = ()
    children: tuple["Call", ...] = ()  # that its kernel nests
    depth: int = 0  # how many calls it is nested in
    is_backward: bool = False
    builds: tuple[Build, ...] = field(default=(), repr=False)  # of its own kernel
    problem: Problem | None = field(default=None, repr=False, compare=False)

    def walk(self, depth: int = 0, is_backward: bool = False) -> Iterator["Call"]:
        """Itself, and then all that it nests."""
        yield replace(self, depth=depth, is_backward=is_backward)
        for child in self.children:
            yield from child.walk(depth + 1, is_backward)

    def __str__(self) -> str:
        fields = {"backend": self.backend, "kernel": self.kernel, "policy": self.policy, "arch": self.architecture}
        lines = [f"{name + ':':9}{value}" for name, value in fields.items()]
        lines += ["why:", *(f"  {reason}" for reason in self.reasons)]
        for child in self.children:
            lines += [f"nests {child.name}:", textwrap.indent(str(child), "  ")]
        return "\n".join(lines)


class CallRecord(list[Call]):
    """Calls in the order that they began, each followed by those that it nests. It prints as a table."""

    def __str__(self) -> str:
        rows = [("call", "pass", "backend", "kernel", "why torch")]
        for call in self:
            why = "; ".join(call.reasons) if call.backend == "torch" else ""
            direction = "backward" if call.is_backward else "forward"
            rows.append(("  " * call.depth + call.name, direction, call.backend, call.kernel, why))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    __repr__ = __str__


class _Running(threading.local):
    depth = 0  # of observed calls; the torch backend makes further ones as it runs
    is_hidden = False


_running = _Running()
# For the whole process, since a GPU's backward pass has a thread of its own. Calls check it, so it is a plain list.
observers: list[Callable[[Call], None]] = []


def is_inside_a_call() -> bool:
    return _running.depth > 0


@contextmanager
def observed(call: Call) -> Iterator[None]:
    """Tell the observers of `call`, which then runs in this block."""
    for observer in () if _running.is_hidden else tuple(observers):
        observer(call)
    _running.depth += 1
    try:
        yield
    finally:
        _running.depth -= 1


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides this thread's calls from `record_calls` and `explain`, for calls that only check their arguments."""
    _running.is_hidden = True
    try:
        yield
    finally:
        _running.is_hidden = False


@contextmanager
def _observing(observer: Callable[[Call], None], is_first: bool = False) -> Iterator[None]:
    observers.insert(0, observer) if is_first else observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


@contextmanager
def record_calls() -> Iterator[CallRecord]:
    """Record every call in this block, nested and backward ones too, on any thread. What it yields prints as a table.

    Under `accelerate()` it also holds the calls that were left to torch, and why.
    """
    record = CallRecord()
    with _observing(lambda call: record.extend(list(call.walk(_running.depth, is_in_backward_pass())))):
        yield record


class _Explained(BaseException):
    """Ends a call that is being explained, once its kernel is known. No handler of errors should catch it."""


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Call:
    """Return the `.backend`, `.kernel` and `.policy` that `function(*args, **kwargs)` takes.

    Print it to see why, and which calls it nests. The call is checked and its kernels are prepared, but not launched.
    """
    thread = threading.get_ident()

    def stop(call: Call) -> None:
        if threading.get_ident() == thread:
            raise _Explained(call)

    try:
        with _observing(stop, is_first=True):  # so that no record holds a call that does not run
            function(*args, **kwargs)
    except _Explained as explained:
        return explained.args[0]
    raise ValueError(f"function must be one of gpuprims' functions, but {function!r} reached none")
