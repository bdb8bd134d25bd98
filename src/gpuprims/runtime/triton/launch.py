"""Launches a kernel through its compiled handle, which spares Triton's inspection of every argument."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton import knobs

from gpuprims.runtime.architecture import VECTOR_BYTES
from gpuprims.runtime.compiler.fallback import building, require_available
from gpuprims.runtime.symbolic import is_symbolic, later, opaque, pin
from gpuprims.runtime.torch_internals import raw_stream_getter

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


@opaque
def _integer_class(value: int) -> tuple[bool, ...]:
    """All that Triton specialises an integer argument on."""
    return value == 1, value % 16 == 0, -(2**31) <= value < 2**31


def _integer_classes(value: Any) -> Any:
    """Of the integers in `value` that change from call to call."""
    return tuple(map(_integer_classes, filter(is_symbolic, value))) if type(value) is tuple else _integer_class(value)


def _launches_of(compiled: Any) -> Callable[[int], Any]:
    """Triton's own launch describes each call to a profiler's hooks, which takes time even if there are none."""
    run, function, metadata, runtime = compiled.run, compiled.function, compiled.packed_metadata, knobs.runtime
    stream = functools.partial(raw_stream_getter(), torch.cuda.current_device())

    def launch_of(programs: int) -> Any:
        enter, exit = runtime.launch_enter_hook, runtime.launch_exit_hook
        if getattr(enter, "calls", enter) or getattr(exit, "calls", exit):
            return compiled[programs, 1, 1]
        return functools.partial(run, programs, 1, 1, stream(), function, metadata, None, None, None)

    return launch_of


def _compile(
    kernel: Any, programs: int, warps: int, arguments: tuple[Any, ...], max_registers: int | None
) -> Callable[[int], Any]:
    """Compiles without launching, so that a launch's errors are not taken for a failure to build.

    The result gives the launch for a number of programs.
    """
    require_available("triton")
    # Fused multiply-adds change the results' last bits, so they are not left to Triton's default.
    options = {"num_warps": warps, "maxnreg": max_registers, "enable_fp_fusion": True}
    with building("triton"), _without_compile_hooks():
        compiled = kernel.run(*arguments, grid=(programs,), warmup=True, **options)
    if not compiled:  # the interpreter compiles nothing
        return lambda programs: functools.partial(kernel[(programs,)], **options)
    # This builds a launcher in C, and also loads the kernel onto the GPU, where an error may be transient.
    with building("triton", unless=lambda error: "Triton Error [CUDA]" in str(error)):
        compiled[programs, 1, 1]
    return _launches_of(compiled)


@functools.cache
def _are_constexpr(function: Callable[..., Any]) -> list[bool]:
    return [parameter.annotation is tl.constexpr for parameter in inspect.signature(function).parameters.values()]


def launcher(
    kernel: Any, programs: int, warps: int, *constants: Any, max_registers: int | None = None
) -> Callable[..., None]:
    """Takes the arguments before `constants`. Only their addresses, and numbers that are not specialised, may vary."""
    are_constexpr = _are_constexpr(kernel.fn)[-len(constants) :]
    constants = tuple([pin(value) if fixed else value for value, fixed in zip(constants, are_constexpr, strict=True)])
    warps, sizes = pin(warps), later((programs, constants, _integer_classes(constants)))
    handles: dict[tuple[Any, ...], Callable[[int], Any]] = {}

    def launch(*arguments: Any) -> None:
        programs, constants, classes = sizes()
        key = _alignment(arguments), classes
        if key not in handles:
            handles[key] = _compile(kernel, programs, warps, (*arguments, *constants), max_registers)
        handles[key](programs)(*arguments, *constants)

    return launch
