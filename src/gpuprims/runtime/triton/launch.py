"""Launches a kernel through its compiled handle, which spares Triton's inspection of every argument."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gpuprims.runtime.cuda import VECTOR_BYTES


def _alignment(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        [
            each.data_ptr() % VECTOR_BYTES == 0
            if isinstance(each, Tensor)
            else type(each) is tuple and _alignment(each)
            for each in arguments
        ]
    )


def launcher(kernel: Any, programs: int, warps: int, *constants: Any) -> Callable[..., None]:
    """Takes the arguments before `constants`. Only their addresses, and numbers that are not specialised, may vary."""
    handles: dict[tuple[Any, ...], Callable[..., None]] = {}

    def launch(*arguments: Any) -> None:
        key = _alignment(arguments)
        if key in handles:
            handles[key](*arguments, *constants)
        elif compiled := kernel[(programs,)](*arguments, *constants, num_warps=warps):  # the interpreter has none
            handles[key] = compiled[programs, 1, 1]

    return launch
