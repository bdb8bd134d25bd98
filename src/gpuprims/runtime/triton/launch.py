"""Launches a kernel through its compiled handle, which spares Triton's inspection of every argument."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from gpuprims.runtime.cuda import VECTOR_BYTES
from gpuprims.runtime.fallback import building, require_available


def _alignment(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        [
            each.data_ptr() % VECTOR_BYTES == 0
            if isinstance(each, Tensor)
            else type(each) is tuple and _alignment(each)
            for each in arguments
        ]
    )


def _compile(kernel: Any, programs: int, warps: int, arguments: tuple[Any, ...]) -> Callable[..., None]:
    """This is apart from the launch, whose errors are no failure to build."""
    require_available("triton")
    # Fused multiply-adds change the results' last bits, so they are not left to Triton's default.
    options = {"num_warps": warps, "enable_fp_fusion": True}
    with building("triton"):
        compiled = kernel.run(*arguments, grid=(programs,), warmup=True, **options)
    if not compiled:  # the interpreter compiles nothing
        return functools.partial(kernel[(programs,)], **options)
    # This builds a launcher in C, and also loads the kernel onto the GPU, whose errors may pass.
    with building("triton", unless=lambda error: "Triton Error [CUDA]" in str(error)):
        return compiled[programs, 1, 1]


def launcher(kernel: Any, programs: int, warps: int, *constants: Any) -> Callable[..., None]:
    """Takes the arguments before `constants`. Only their addresses, and numbers that are not specialised, may vary."""
    handles: dict[tuple[Any, ...], Callable[..., None]] = {}

    def launch(*arguments: Any) -> None:
        key = _alignment(arguments)
        if key not in handles:
            handles[key] = _compile(kernel, programs, warps, (*arguments, *constants))
        handles[key](*arguments, *constants)

    return launch
