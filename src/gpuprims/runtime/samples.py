"""Describes the calls in each primitive's samples.py, which play the part of torch's OpInfo table.

The tests and the commands find them with `load_samples`, so a new function needs an entry there and in no other list.
A sample makes all of a call's arguments from one tensor, and works along that tensor's `main_dim`.
"""

import importlib
import itertools
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.runtime.dispatch.recording import CallRecord, record_calls
from gpuprims.runtime.problem import KERNEL_DTYPES, TensorSpec, is_integral

Shape = tuple[int, ...]

_META = torch.device("meta")


def main_dim(x: Tensor) -> int:
    """Shapes are [length], [outer, length] or [outer, length, *inner]."""
    return min(x.dim() - 1, 1)


class Indexer:
    """Makes the index tensors that go with an input. These are regular and traceable; the stress tests' are random."""

    def segment_count(self, x: Tensor, usual: int) -> int:
        return usual

    def offsets(self, x: Tensor, segments: int = 4) -> Tensor:
        return torch.arange(segments + 1, device=x.device) ** 2 * x.shape[main_dim(x)] // segments**2

    def ids(self, x: Tensor, count: int) -> Tensor:
        """One in [0, count) for each position along the main dimension."""
        return torch.arange(x.shape[main_dim(x)], device=x.device) * 7 % count


class _MetaIndexer(Indexer):
    """Arithmetic on meta tensors takes longer than the calls that are being listed."""

    def offsets(self, x: Tensor, segments: int = 4) -> Tensor:
        return x.new_empty(segments + 1, dtype=torch.int64)

    def ids(self, x: Tensor, count: int) -> Tensor:
        return x.new_empty(x.shape[main_dim(x)], dtype=torch.int64)


class Case(NamedTuple):
    """The layout of an input, and the options that replace the sample's own."""

    shape: Shape
    options: Mapping[str, Any] = {}
    strides: Shape | None = None  # None is contiguous


def grid(shapes: Iterable[Shape], **options: Iterable[Any]) -> list[Case]:
    """Each shape with each combination of the options' values."""
    combinations = [dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]
    return [Case(shape, each) for shape in shapes for each in combinations]


# Sizes on both sides of each one at which a call changes its kernel or its build.
LENGTHS = (7, 30, 200, 1000, 6000, 50_000, 2**18, 2**20, 2**21, 2**24, 2**27)
WIDTHS = (1, 2, 3, 4, 8, 16, 64, 100, 1024)
GROUP_COUNTS = (*(2**bits for bits in range(4, 12)), 2**16, 2**24)
FLAT = [(length,) for length in LENGTHS]
ROWS = [(rows, length) for rows in (1, 64, 2**14) for length in LENGTHS if rows * length <= 2**30]
COLUMNS = [(1, length, width) for length in (30, 1000, 2**20) for width in WIDTHS]

# Large views, which a function copies with a kernel of ours.
STRIDED_FLAT = [Case((2**20,), strides=(2,))]
STRIDED = [
    *STRIDED_FLAT,
    Case((128, 128, 127), strides=(2**14, 128, 1)),
    Case((128, 127, 127), strides=(2**14, 128, 1)),
    Case((128, 2**14), strides=(1, 128)),
    Case((128, 128, 128), strides=(2**14, 1, 128)),
]


def small_integers(count: int) -> Tensor:
    """They add exactly in any order, and make ties."""
    return torch.randint(-9, 10, (count,))


def signs(count: int) -> Tensor:
    """They multiply exactly in any order."""
    return torch.randn(count).sign()


def skewed_ids(count: int, limit: int) -> Tensor:
    """From uniform to crowded at the low end, with a few just outside [0, limit)."""
    return ((limit + 2) * torch.rand(count) ** int(torch.randint(1, 9, ()))).long() - 1


class RandomCase(NamedTuple):
    """An input that the stress tests draw at many sizes."""

    shape: Shape = (-1,)  # -1 is the dimension that grows
    dtype: torch.dtype = torch.float32
    values: Callable[[int], Tensor] = small_integers  # draws that many
    options: Mapping[str, Any] = {}
    storage_offset: int = 0


@dataclass(frozen=True)
class Sample:
    """One way to call a public function.

    The contract tests call it with `options`, on a 1-D input. The build command and the compilation test run `cases`
    on meta tensors. The stress tests compare `random_cases` with the CPU.
    """

    name: str
    function: Callable[..., Any]
    arguments: Callable[..., dict[str, Any]]  # (input, indexer, **options) gives the function's, by keyword
    options: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Collection[torch.dtype] = KERNEL_DTYPES  # of the input
    cases: Sequence[Case] = (*grid(FLAT), *STRIDED_FLAT)
    random_cases: Sequence[RandomCase] = (RandomCase(),)
    tolerance: float = 0  # of the comparison with the CPU
    saves_result: bool = False  # for its gradient, so the result may not be changed in place
    build_name: str | None = None  # for `build --function`, if that is not the function's name
    can_be_built_ahead: bool = True  # or else its kernels depend on the user's own code

    def keywords(self, x: Tensor, indexer: Indexer, options: Mapping[str, Any]) -> dict[str, Any]:
        return self.arguments(x, indexer, **{**self.options, **options})

    def run_on_meta(self, case: Case, dtype: torch.dtype) -> None:
        """Without a gradient, and then with its backward pass, since the forward kernels may differ."""
        x = TensorSpec(case.shape, case.strides or TensorSpec.contiguous(case.shape, dtype).strides, dtype).empty(_META)
        self.function(**self.keywords(x, _MetaIndexer(), case.options))
        if not is_integral(dtype):
            result = self.function(**self.keywords(x.requires_grad_(), _MetaIndexer(), case.options))
            result = result[0] if isinstance(result, tuple) else result
            if result.requires_grad:
                torch.autograd.grad(result, x, result.detach())

    def list_calls(self, case: Case, dtype: torch.dtype, gpu: Gpu) -> CallRecord:
        """The calls that `case` would make on `gpu`, nested and backward ones too."""
        with dry_run(gpu), record_calls() as calls:
            self.run_on_meta(case, dtype)
        return calls


class Demo(NamedTuple):
    """A call for `python -m gpuprims`. A samples.py makes one in `demo(values)`, from a square number of floats.

    Those are small integers, so the result must equal torch's.
    """

    name: str
    ours: Callable[..., Tensor]
    theirs: Callable[..., Tensor]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any] = {}


def sample_modules() -> dict[str, ModuleType]:
    """Each primitive's samples.py, by the primitive's name."""
    root = Path(__file__).parent.parent
    names = [package.name for package in pkgutil.iter_modules([str(root)]) if package.name != "runtime"]
    primitives = [name for name in names if (root / name / "samples.py").exists()]
    return {name: importlib.import_module(f"gpuprims.{name}.samples") for name in primitives}


def load_samples(primitive: str | None = None) -> list[Sample]:
    """The samples of one primitive, or of all."""
    modules = sample_modules()
    return [sample for name in ([primitive] if primitive else modules) for sample in modules[name].SAMPLES]
