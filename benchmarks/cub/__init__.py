"""CUB's device algorithms as peers, with their scratch and outputs allocated ahead."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from gpuprims.runtime.architecture import gpu_of
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.spec import Build, BuildSpec, Parameter
from gpuprims.runtime.compiler.toolkit import pypi_homes, require_toolkit
from gpuprims.runtime.cuda import stream_getter


class Headers(NamedTuple):
    version: tuple[int, int, int]
    folder: Path
    origin: str

    def __str__(self) -> str:
        return f"CUB {'.'.join(map(str, self.version))}, from {self.origin}"


@functools.cache
def find_headers() -> list[Headers]:
    """The toolkit's, and the newest CCCL that is installed from PyPI if that is newer."""
    home = require_toolkit().home
    candidates = {home / "include/cccl": "the toolkit", home / "include": "the toolkit"}
    wheels = [folder / "include/cccl" for folder in pypi_homes()]
    wheels += [Path(folder, "cuda/cccl/headers/include").absolute() for folder in sys.path]
    found = []
    for folder, origin in (dict.fromkeys(wheels, "an installed CCCL") | candidates).items():
        if (header := folder / "cub/version.cuh").exists():
            number = int(re.findall(r"#define CUB_VERSION (\d+)", header.read_text())[0])
            found.append(Headers((number // 100000, number // 100 % 1000, number % 100), folder, origin))
    newest = max(found, key=lambda headers: (headers.version, headers.origin == "the toolkit"))
    return list(dict.fromkeys([*(headers for headers in found if headers.origin == "the toolkit"), newest]))


def prepare(name: str, *arguments: object, **parameters: Parameter) -> Iterator[Callable[[], object]]:
    """A call of the `run` function of `name`.cu, for each version of CUB."""
    return (_prepare_with(headers, name, arguments, parameters) for headers in find_headers())


def _prepare_with(
    headers: Headers, name: str, arguments: tuple[object, ...], parameters: dict[str, Parameter]
) -> Callable[[], object]:
    gpu = gpu_of(torch.device("cuda", torch.cuda.current_device()))
    assert gpu is not None
    flags = (f"-I{headers.folder}", f"-DCUB_HEADERS_{'_'.join(map(str, headers.version))}")  # a new one builds again
    spec = BuildSpec(Path(__file__).with_name(f"{name}.cu"), tuple(parameters.items()), gpu, flags)
    run = functools.partial(cache.load(Build(spec)), stream_getter(gpu))
    scratch = torch.empty(run(None, 0, *arguments), dtype=torch.uint8, device="cuda")
    return functools.partial(run, scratch, scratch.numel(), *arguments)
