"""What a CUDA kernel's Python half needs: its compiled entry point, its variants, and scratch memory."""

import functools
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.fallback import require_available
from gpuprims.runtime.compiler.spec import Build, BuildSpec, Parameter, Parameters
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.dispatch.preparation import current_preparation, dry_run_gpu
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.symbolic import is_symbolic, partial_later, pin
from gpuprims.runtime.torch_internals import empty_cuda, raw_stream_getter

BOTH = (False, True)


class Variants(NamedTuple):
    """The compile-time parameters that depend on sizes: those of this problem, and those of any other."""

    chosen: Parameters = ()
    all: tuple[Parameters, ...] = ((),)
    are_slow: bool = False  # to compile


_ONE_VARIANT = Variants()


def specialize(
    parameters_of: Callable[..., dict[str, Parameter]], size_class: tuple[Any, ...], classes: Iterable[tuple[Any, ...]]
) -> Variants:
    """`parameters_of` must see the sizes only through its arguments: `size_class`, which is one of `classes`."""
    variants = dict.fromkeys(tuple(parameters_of(*each).items()) for each in classes)
    return Variants(tuple(parameters_of(*pin(size_class)).items()), tuple(variants))


def specialize_on(**flags: bool) -> Variants:
    """As `specialize`, for independent flags: there is a variant for each combination."""
    classes = itertools.product(BOTH, repeat=len(flags))
    return specialize(lambda *values: dict(zip(flags, values, strict=True)), tuple(flags.values()), classes)


def stream_getter(gpu: Gpu) -> Callable[[], int]:
    return functools.partial(raw_stream_getter(), gpu.index)


def _not_built(*arguments: Any) -> None:
    raise AssertionError("a plan is made again once its kernels are built")


def entry_point(
    module_file: str, gpu: Gpu, /, *arguments: Any, variants: Variants = _ONE_VARIANT, **parameters: Parameter
) -> Launch:
    """The `run` function of the .cu file beside `module_file`, built with `parameters` and the chosen variant.

    It has been given the current stream and then `arguments`, which are integers and Structs.
    """
    if is_symbolic(tuple(parameters.values())):
        raise TypeError("a parameter that depends on a size must be part of a variant")
    source = Path(module_file).with_suffix(".cu")
    unit = BuildSpec(source, tuple(parameters.items()), gpu, variants=variants.all, has_slow_variants=variants.are_slow)
    layouts = tuple((at, value.layout) for at, value in enumerate(arguments, 1) if isinstance(value, Struct))
    build = Build(unit, variants.chosen, layouts)
    current_preparation.get().builds.append(build)
    if dry_run_gpu.get():
        return _not_built
    if (run := cache.find(build)) is None:  # it is built later, beside all else that the call lacks
        require_available("cuda")
        return _not_built
    packed = [value.pack() if isinstance(value, Struct) else value for value in arguments]
    return partial_later(run, stream_getter(gpu), *packed)


def _allocate_scratch(size: int) -> Tensor:
    return empty_cuda((size,), (1,), torch.uint8)


def with_scratch(run: Launch) -> Launch:
    """Give `run` its scratch from torch's allocator, which reuses it only for later work on the same stream."""
    return functools.partial(run, _allocate_scratch)


def divisor(value: int, bits: int = 64) -> Struct:
    """numeric.cuh's Divisor of that width, by Granlund and Montgomery's method."""
    shift = (value - 1).bit_length()
    return Struct(bits // 8, value=value, multiplier=(((1 << shift) - value) << bits) // value + 1, shift=shift)
