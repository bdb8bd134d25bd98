"""Fills the build cache ahead of time. It needs no GPU."""

import argparse
import itertools
import logging
import multiprocessing
from collections.abc import Generator
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import closing
from typing import Any

import torch
from rich.console import Console
from rich.progress import track

from gpuprims.runtime.architecture import MODELS, Gpu, describe_gpu, gpu_of
from gpuprims.runtime.backend import AUTOMATIC, use_backend
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.fallback import BuildError
from gpuprims.runtime.compiler.spec import BuildSpec
from gpuprims.runtime.compiler.toolkit import require_toolkit
from gpuprims.runtime.problem import KERNEL_DTYPES
from gpuprims.runtime.samples import Sample, load_samples

DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in sorted(KERNEL_DTYPES, key=str)}
# Their number moves the sizes at which a call changes kernel, and the samples have sizes on both sides of those.
_MULTIPROCESSORS = 128


def _name_of(sample: Sample) -> str:
    return sample.build_name or sample.function.__name__


def function_names() -> list[str]:
    return list(dict.fromkeys(map(_name_of, load_samples())))


def list_builds(gpus: list[Gpu], functions: list[str], dtypes: list[torch.dtype]) -> list[BuildSpec]:
    """All that the samples of `functions` need, in their nested calls and backward passes too."""
    specs: dict[BuildSpec, None] = {}
    with use_backend(AUTOMATIC):
        for gpu, sample, dtype in itertools.product(gpus, load_samples(), dtypes):
            if _name_of(sample) in functions and dtype in sample.dtypes:
                calls = (call for case in sample.cases for call in sample.list_calls(case, dtype, gpu))
                specs.update((spec, None) for call in calls for spec in call.builds)
    return list({spec.name: spec for spec in specs}.values())  # GPUs of one model share their builds


def _build_quietly(spec: BuildSpec) -> None:
    cache.logger.setLevel(logging.ERROR)
    cache.ensure_built(spec)


def build_in_parallel(specs: list[BuildSpec], jobs: int | None = None) -> Generator[Future[None], None, None]:
    """Gives each build as it ends. They are processes, since load_inline reads settings that threads would share."""
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))  # a fork is unsafe once CUDA has threads
    try:
        yield from as_completed([pool.submit(_build_quietly, spec) for spec in specs])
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
        require_toolkit()
        with closing(build_in_parallel(missing, options.jobs)) as builds:
            for finished in track(builds, "Building", len(missing), console=console):
                finished.result()
    except BuildError as error:
        parser.exit(1, f"{error}\n")
    return 0
