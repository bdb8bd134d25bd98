"""Shows how time and peak memory grow when an input is ten times as large."""

import argparse
import functools
from collections.abc import Callable, Sequence

import torch
from rich.console import Console
from rich.table import Table

from benchmarks import inputs, timing
from gpuprims import bincount, scan, segment_reduce, sort, vectoradd

FACTOR = 10


def _floats(*shape: int) -> torch.Tensor:
    return inputs.normal(shape, torch.float32)


def _ids(size: int, limit: int) -> torch.Tensor:
    return inputs.below(limit)((size,), torch.int32)


call = functools.partial
CALLS: dict[str, Callable[[int], Callable[[], object]]] = {
    "cumsum": lambda n: call(scan.cumsum, _floats(n)),
    "cumsum, 64 columns": lambda n: call(scan.cumsum, _floats(n // 64, 64), 0),
    "sort_values": lambda n: call(sort.sort_values, _floats(n)),
    "sort": lambda n: call(sort.sort, _floats(n)),
    "group_by, 25 ids to a group": lambda n: call(sort.group_by, _ids(n, n // 25), n // 25),
    "add": lambda n: call(vectoradd.add, _floats(n), _floats(n)),
    "bincount, 1,024 bins, weights": lambda n: call(bincount.bincount, _ids(n, 1024), _floats(n), length=1024),
    "bincount, 25 items to a bin": lambda n: call(bincount.bincount, _ids(n, n // 25), length=n // 25),
    "segment sum, power law": lambda n: call(
        segment_reduce.segment_reduce, _floats(n), "sum", offsets=inputs.power_law_segments(n)
    ),
}


def _time_and_memory(run: Callable[[], object]) -> tuple[float, int]:
    microseconds, before = timing.device_time(run), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    run()
    return microseconds, torch.cuda.max_memory_allocated() - before


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--items", type=float, default=1e8, help="of the smaller input (default: 1e8, for 40 GB)")
    size = int(parser.parse_args(arguments).items)
    if not torch.cuda.is_available():
        parser.error("the benchmarks need an NVIDIA GPU")
    table = Table(f"from {size:,} items to {FACTOR * size:,}", "time", "memory", box=None, pad_edge=False)
    for name, prepare in CALLS.items():
        small, large = (_time_and_memory(prepare(items)) for items in (size, FACTOR * size))
        table.add_row(name, *(f"{after / before:.1f}x" for before, after in zip(small, large, strict=True)))
    Console(highlight=False).print(table)


if __name__ == "__main__":
    main()
