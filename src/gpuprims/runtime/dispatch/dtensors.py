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


def takes_dtensors[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    """For a function that is sharded if one of these parameters is a DTensor, or a sequence with one.

    The wrapper is generated, since passing on *args and **kwargs would add a twentieth to a small call.
    """

    def decorate(function: Function) -> Function:
        kinds = {name: each.kind for name, each in inspect.signature(function).parameters.items()}
        positional = [name for name, kind in kinds.items() if kind is not inspect.Parameter.KEYWORD_ONLY]
        keywords = [name for name in kinds if name not in positional]
        is_sharded = " or ".join(f"type({x}) is not Tensor and {x} is not None and _holds({x})" for x in names)
        source = (
            f"def {function.__name__}({', '.join(positional + ['*'] * bool(keywords) + keywords)}):\n"
            f" if {is_sharded}: return _run(_function, dict({', '.join(f'{name}={name}' for name in kinds)}))\n"
            f" return _function({', '.join(positional + [f'{name}={name}' for name in keywords])})"
        )
        scope: dict[str, Any] = {
            "Tensor": Tensor,
            "_holds": _holds_dtensor,
            "_run": _run_sharded,
            "_function": function,
        }
        exec(source, scope)
        wrapper = scope[function.__name__]
        wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return functools.update_wrapper(wrapper, function)  # type: ignore[return-value]

    return decorate
