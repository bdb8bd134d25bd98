"""What a CUDA kernel's Python half needs: its compiled entry point, and scratch memory."""

import functools
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime import cache
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.unit import Parameter, Unit

VECTOR_BYTES = 16
SECTOR_BYTES = 32
WARP_SIZE = 32

# Inductor's allocator call: it skips the dispatcher, and so takes half the time of torch.empty. On the current device.
empty_cuda: Callable[..., Tensor] = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]


_listed: ContextVar[list[Unit]] = ContextVar("listed")


@contextmanager
def listing_units() -> Iterator[list[Unit]]:
    """Kernels that are prepared in here list their units instead of building them, and must not be launched."""
    token = _listed.set([])
    try:
        yield _listed.get()
    finally:
        _listed.reset(token)


def _unit(module_file: str, gpu: Gpu, parameters: tuple[tuple[str, Parameter], ...]) -> Unit:
    return Unit(Path(module_file).with_suffix(".cu"), parameters, gpu)


@functools.cache
def _load(module_file: str, gpu: Gpu, parameters: tuple[tuple[str, Parameter], ...]) -> Callable[..., Any]:
    return functools.partial(cache.load(_unit(module_file, gpu, parameters)).run, stream_getter(gpu))


def stream_getter(gpu: Gpu) -> Callable[[], int]:
    return functools.partial(torch._C._cuda_getCurrentRawStream, gpu.index)


def entry_point(module_file: str, gpu: Gpu, **parameters: Parameter) -> Callable[..., Any]:
    """The `run` function of the .cu file beside `module_file`, with the current stream as its first argument."""
    if (listed := _listed.get(None)) is not None:
        listed.append(_unit(module_file, gpu, tuple(parameters.items())))
        return lambda *arguments: None
    return _load(module_file, gpu, tuple(parameters.items()))


def with_scratch(run: Callable[..., int]) -> Launch:
    """Give `run` its scratch from torch's allocator, which reuses it only for later work on the same stream."""
    size = None

    def launch(*arguments: Any) -> None:
        nonlocal size
        if size is None:  # CUB asks the device for this, so it waits for the first launch
            size = run(None, *arguments)
        run(size > 0 and empty_cuda((size,), (1,), torch.uint8), *arguments)

    return launch


def pack(*fields: int) -> bytes:
    """A C struct whose fields are all 64-bit integers, none negative."""
    return struct.pack(f"{len(fields)}Q", *fields)


def divisor(value: int, bits: int) -> tuple[int, int, int]:
    """The fields of numeric.cuh's Divisor, by Granlund and Montgomery's method."""
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << bits) // value + 1, shift
