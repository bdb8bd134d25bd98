"""What a CUDA kernel's Python half needs: its compiled entry point, and scratch memory."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.spec import BuildSpec, Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.dispatch.preparation import current_preparation, dry_run_gpu
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.torch_internals import empty_cuda, raw_stream_getter

# A struct's layout follows from the file and its parameters, so it is worked out once.
_specs: dict[tuple[Any, ...], BuildSpec] = {}


def stream_getter(gpu: Gpu) -> Callable[[], int]:
    return functools.partial(raw_stream_getter(), gpu.index)


def entry_point(module_file: str, gpu: Gpu, /, *arguments: Any, **parameters: Parameter) -> Callable[..., Any]:
    """The `run` function of the .cu file beside `module_file`, built with `parameters`.

    It has been given the current stream and then `arguments`, which are integers and Structs.
    """
    key = (module_file, gpu, tuple(parameters.items()))
    if (spec := _specs.get(key)) is None:
        layouts = tuple((at, value.layout) for at, value in enumerate(arguments, 1) if isinstance(value, Struct))
        spec = _specs[key] = BuildSpec(Path(module_file).with_suffix(".cu"), key[2], gpu, struct_layouts=layouts)
    if preparation := current_preparation.get(None):
        preparation.builds.append(spec)
    if dry_run_gpu.get():
        return lambda *arguments: None
    packed = [value.pack() if isinstance(value, Struct) else value for value in arguments]
    return functools.partial(cache.load(spec).run, stream_getter(gpu), *packed)


def with_scratch(run: Callable[..., int]) -> Launch:
    """Give `run` its scratch from torch's allocator, which reuses it only for later work on the same stream."""
    size = None

    def launch(*arguments: Any) -> None:
        nonlocal size
        if size is None:  # only the kernel knows its layout, and a dry run has no kernel
            size = run(None, *arguments)
        run(size > 0 and empty_cuda((size,), (1,), torch.uint8), *arguments)

    return launch


def divisor(value: int, bits: int = 64) -> Struct:
    """numeric.cuh's Divisor of that width, by Granlund and Montgomery's method."""
    shift = (value - 1).bit_length()
    return Struct(bits // 8, value=value, multiplier=(((1 << shift) - value) << bits) // value + 1, shift=shift)
