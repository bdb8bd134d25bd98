"""Hands a public function's calls on DTensors to gpuprims.distributed, which no other call imports."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor


def _holds_dtensor(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(type(each) is not Tensor and _holds_dtensor(each) for each in value)
    return isinstance(value, Tensor) and hasattr(value, "placements")


def _run_sharded(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    from gpuprims.distributed import run

    return run(function, arguments)


@functools.cache
def tensor_parameters(function: Callable[..., Any]) -> list[str]:
    """The names of the parameters whose annotation allows tensors."""
    parameters = inspect.signature(function).parameters
    return [name for name, each in parameters.items() if each.annotation is Any or "Tensor" in str(each.annotation)]


def takes_dtensors[Function: Callable[..., Any]](function: Function) -> Function:
    """A call is sharded if a parameter whose annotation allows tensors is a DTensor, or a sequence with one.

    The wrapper is generated, since passing on *args and **kwargs would add a twentieth to a small call.
    """
    parameters = inspect.signature(function).parameters
    positional = [name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY]
    keywords = [name for name in parameters if name not in positional]
    operands = [name for name in tensor_parameters(function) if name != "out"]
    tests = [f"{x} is not None and type({x}) is not Tensor and _holds({x})" for x in operands]
    source = (
        f"def {function.__name__}({', '.join(positional + ['*'] * bool(keywords) + keywords)}):\n"
        f" if {' or '.join(tests)}: return _run(_function, dict({', '.join(f'{x}={x}' for x in parameters)}))\n"
        f" return _function({', '.join(positional + [f'{x}={x}' for x in keywords])})"
    )
    scope: dict[str, Any] = {"Tensor": Tensor, "_holds": _holds_dtensor, "_run": _run_sharded, "_function": function}
    exec(source, scope)
    wrapper = scope[function.__name__]
    wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return functools.update_wrapper(wrapper, function)  # type: ignore[return-value]
