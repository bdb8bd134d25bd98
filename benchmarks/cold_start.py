"""Times how long a program waits for builds, from an empty cache on 8 cores: at its first call, and at later shapes."""

import argparse
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch
from rich.console import Console
from rich.table import Table
from torch import Tensor

import gpuprims
from benchmarks import inputs
from benchmarks.inputs import Shape
from gpuprims.runtime.compiler.background import THREAD_NAME

CORES = 8
FIRST_CALL_TARGET, BACKGROUND_TARGET = 8, 30  # seconds
FIRST_SHAPE = (5000, 16)
LATER_SHAPES = [
    (rows, width)
    for rows in (3, 70, 1000, 9001, 131_072, 700_001, 9_000_000)
    for width in (1, 2, 3, 8, 33, 128, 1001, 8192)
    if rows * width <= 10**8
]


def _segment_mean(x: Tensor) -> Tensor:
    segments = len(x) // 10 + 1
    ids = inputs.below(segments)(x.shape[:1], torch.int64)
    return gpuprims.segment_reduce.segment_reduce(x.requires_grad_(), "mean", indices=ids, num_segments=segments)


CASES: dict[str, Callable[[Tensor], Tensor]] = {
    "segment mean by indices, with backward": _segment_mean,
    "argsort": lambda x: gpuprims.sort.argsort(x.t()),
    "cumsum down columns": lambda x: gpuprims.scan.cumsum(x, 0),
}


class Waits(NamedTuple):
    """In seconds."""

    first_call: float  # or its backward pass, if that took longer
    background: float  # from then until every other size is built
    later_call: float  # the longest


def _longest_wait(name: str, shape: Shape) -> float:
    x = inputs.normal(shape, torch.float32)
    start = time.perf_counter()
    result = CASES[name](x)
    middle = time.perf_counter()
    if result.requires_grad:
        result.backward(torch.ones_like(result))
    return max(middle - start, time.perf_counter() - middle)


def _measure(name: str, cache: str) -> Waits:
    """In a new process."""
    os.environ["GPUPRIMS_CACHE_DIR"] = cache
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    torch.ones(1, device="cuda", requires_grad=True).exp().backward(torch.ones(1, device="cuda"))  # torch's own start
    first_call, start = _longest_wait(name, FIRST_SHAPE), time.perf_counter()
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME:
            thread.join()
    return Waits(first_call, time.perf_counter() - start, max(_longest_wait(name, shape) for shape in LATER_SHAPES))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cold_start", description=__doc__)
    parser.add_argument("names", nargs="*", help="run the cases whose name contains one of these (default: all)")
    names = parser.parse_args(arguments).names or [""]
    if not (chosen := [case for case in CASES if any(name in case for name in names)]):
        parser.error(f"the cases are: {'; '.join(CASES)}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need an NVIDIA GPU")
    table = Table("seconds", "first call", "other sizes built after", "longest later call", box=None, pad_edge=False)
    for name in chosen:
        spawn = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, spawn) as process:
            table.add_row(name, *(f"{wait:.2f}" for wait in process.submit(_measure, name, cache).result()))
    table.add_row("target", str(FIRST_CALL_TARGET), str(BACKGROUND_TARGET), "no build")
    Console(highlight=False, width=120).print(table)


if __name__ == "__main__":
    main()
