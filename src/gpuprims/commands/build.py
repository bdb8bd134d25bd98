"""Fills the build cache ahead of time. It needs no GPU."""

import argparse
import itertools
import os
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import track

from gpuprims.runtime.architecture import MODELS, Gpu, describe_gpu, gpu_of
from gpuprims.runtime.backend import AUTOMATIC, use_backend
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.fallback import BuildError
from gpuprims.runtime.compiler.spec import BuildSpec, longest_first
from gpuprims.runtime.dispatch.registry import possible_builds
from gpuprims.runtime.problem import COMPLEX, KERNEL_DTYPES
from gpuprims.runtime.samples import Case, Sample, load_samples

DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in sorted([*KERNEL_DTYPES, *COMPLEX], key=str)}
_MULTIPROCESSORS = 128  # any number gives the same kernels


def _name_of(sample: Sample) -> str:
    return sample.build_name or sample.function.__name__


def function_names() -> list[str]:
    return list(dict.fromkeys(_name_of(sample) for sample in load_samples() if sample.can_be_built_ahead))


def _kind_of(case: Case) -> tuple[Any, ...]:
    """One case of each kind serves. A function that is composed of sorts takes wider positions for a long dimension."""
    return *case.options.items(), max(case.shape, default=0) > 2**31


def list_builds(gpus: list[Gpu], functions: list[str], dtypes: list[torch.dtype]) -> list[BuildSpec]:
    """All that `functions` can need at any size, with each option of their samples, nested and backward calls too."""
    specs: list[BuildSpec] = []
    with use_backend(AUTOMATIC):
        for gpu, sample, dtype in itertools.product(gpus, load_samples(), dtypes):
            if _name_of(sample) in functions and dtype in sample.dtypes:
                cases = {_kind_of(case): case for case in reversed(sample.cases)}.values()
                specs += possible_builds((call for case in cases for call in sample.list_calls(case, dtype, gpu)), gpu)
    return list({spec.name: spec for spec in dict.fromkeys(specs)}.values())  # GPUs of one model share their builds


def build_in_parallel(specs: list[BuildSpec], jobs: int | None = None) -> Generator[Future[Path], None, None]:
    """Gives each build as it ends."""
    pool = ThreadPoolExecutor(jobs or len(os.sched_getaffinity(0)))
    try:
        yield from as_completed([pool.submit(cache.ensure_built, spec) for spec in longest_first(specs)])
    finally:
        pool.shutdown(cancel_futures=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(flag: str, choices: Any, default: Any, meaning: str) -> None:
        usage = f"{meaning}; any of {', '.join(choices)}"
        parser.add_argument(flag, nargs="+", choices=choices, default=default, metavar="NAME", help=usage)

    add_list("--arch", MODELS, None, "default: this machine's GPUs")
    add_list("--function", function_names(), function_names(), "default: all")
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
        specs = list_builds(gpus, options.function, [DTYPES[name] for name in options.dtype])
    missing = [spec for spec in specs if not cache.is_built(spec)]
    console.print(f"{len(specs)} kernels, of which {len(missing)} are not yet in {cache.directory()}")
    if options.dry_run or not missing:
        return 0
    try:
        cache.require_buildable()
        with closing(build_in_parallel(missing, options.jobs)) as builds:
            for finished in track(builds, "Building", len(missing), console=console):
                finished.result()
    except BuildError as error:
        parser.exit(1, f"{error}\n")
    return 0
