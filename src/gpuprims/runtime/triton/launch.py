"""Launches a kernel through its compiled handle, which spares Triton's inspection of every argument."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from triton import knobs

from gpuprims.runtime.architecture import VECTOR_BYTES
from gpuprims.runtime.compiler.fallback import building, require_available

_hooks_lock = threading.Lock()


@contextlib.contextmanager
def _without_compile_hooks() -> Iterator[None]:
    """For a program's hooks Triton encodes every constexpr as JSON, which raises for an operator's form."""
    runtime = knobs.runtime
    with _hooks_lock:
        hooks = runtime.jit_cache_hook, runtime.jit_post_compile_hook
        runtime.jit_cache_hook = runtime.jit_post_compile_hook = None
        try:
            yield
        finally:
            runtime.jit_cache_hook, runtime.jit_post_compile_hook = hooks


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
    """Compiles without launching, so that a launch's errors are not taken for a failure to build."""
    require_available("triton")
    # Fused multiply-adds change the results' last bits, so they are not left to Triton's default.
    options = {"num_warps": warps, "enable_fp_fusion": True}
    with building("triton"), _without_compile_hooks():
        compiled = kernel.run(*arguments, grid=(programs,), warmup=True, **options)
    if not compiled:  # the interpreter compiles nothing
        return functools.partial(kernel[(programs,)], **options)
    # This builds a launcher in C, and also loads the kernel onto the GPU, where an error may be transient.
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
