"""Fills the build cache ahead of time. It needs no GPU."""

import argparse
import logging
import multiprocessing
from collections.abc import Generator
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import closing
from typing import Any

import torch
from rich.console import Console
from rich.progress import track
from torch.utils._python_dispatch import TorchDispatchMode

from gpuprims.commands.catalogue import CATALOGUE, copies
from gpuprims.runtime import cache
from gpuprims.runtime.architecture import MODELS, Gpu, describe_gpu, gpu_of
from gpuprims.runtime.backend import AUTOMATIC, use_backend
from gpuprims.runtime.case import KERNEL_DTYPES
from gpuprims.runtime.cuda import listing_units
from gpuprims.runtime.fallback import BuildError
from gpuprims.runtime.operation import OPERATIONS
from gpuprims.runtime.registry import choose_on
from gpuprims.runtime.toolkit import require_toolkit
from gpuprims.runtime.unit import Unit

DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in sorted(KERNEL_DTYPES, key=str)}
# Their number moves the sizes at which a call changes kernel, and the catalogue has sizes on both sides of those.
_MULTIPROCESSORS = 128


class _Preparing(TorchDispatchMode):
    """Prepares the kernel that each of our ops would take on `gpu`, backward passes included."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if operation := OPERATIONS.get(op.name()):
            operation.choose_on(self.gpu, args)
        return op(*args, **kwargs or {})


def list_units(gpus: list[Gpu], functions: list[str], dtypes: list[torch.dtype]) -> list[Unit]:
    with listing_units() as units, use_backend(AUTOMATIC):
        for gpu in gpus:
            with _Preparing(gpu):
                for dtype in dtypes:
                    for case in copies(dtype):
                        choose_on(gpu, "vectoradd", case, AUTOMATIC)
                    for function in functions:
                        CATALOGUE[function](dtype)
    return list({unit.name: unit for unit in dict.fromkeys(units)}.values())


def _build_quietly(unit: Unit) -> None:
    cache.logger.setLevel(logging.ERROR)
    cache.ensure_built(unit)


def build_in_parallel(units: list[Unit], jobs: int | None = None) -> Generator[Future[None], None, None]:
    """Gives each build as it ends. They are processes, since load_inline reads settings that threads would share."""
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))  # a fork is unsafe once CUDA has threads
    try:
        yield from as_completed([pool.submit(_build_quietly, unit) for unit in units])
    finally:
        pool.shutdown(cancel_futures=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(flag: str, choices: Any, default: Any, meaning: str) -> None:
        usage = f"{meaning}; any of {', '.join(choices)}"
        parser.add_argument(flag, nargs="+", choices=choices, default=default, metavar="NAME", help=usage)

    add_list("--arch", MODELS, None, "default: this machine's GPUs")
    add_list("--function", CATALOGUE, list(CATALOGUE), "default: all")
    add_list("--dtype", DTYPES, ["float32", "int64"], "default: float32 int64")
    parser.add_argument("--jobs", type=int, help="default: one for each core")
    parser.add_argument("--dry-run", action="store_true", help="count the kernels, and build none")


def main(options: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    if options.arch:
        found = [describe_gpu(*MODELS[name], _MULTIPROCESSORS) for name in options.arch]
    else:
        found = [gpu_of(torch.device("cuda", index)) for index in range(torch.cuda.device_count())]
    if not (gpus := list(filter(None, found))):
        parser.error("there is no GPU of sm_80 or newer here, so name the architectures with --arch")
    if torch.version.cuda is None:
        parser.error("kernels need a CUDA build of torch")
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs must be at least 1")

    console = Console(highlight=False, markup=False, soft_wrap=True)
    with console.status("Listing the kernels"):
        units = list_units(gpus, options.function, [DTYPES[name] for name in options.dtype])
    missing = [unit for unit in units if not cache.is_built(unit)]
    console.print(f"{len(units)} kernels, of which {len(missing)} are not yet in {cache.directory()}")
    if options.dry_run or not missing:
        return 0
    try:
        require_toolkit()
        with closing(build_in_parallel(missing, options.jobs)) as builds:
            for finished in track(builds, "Building", len(missing), console=console):
                finished.result()
    except BuildError as error:
        parser.exit(1, f"{error}\n")
    return 0
