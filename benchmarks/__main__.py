"""Times gpuprims on each backend beside its peers and the memory floor, and checks each of its results."""

import argparse
import json
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from benchmarks import cub, sweep, timing
from benchmarks.measure import CONTENDERS, Measurement, measure
from benchmarks.workloads import WORKLOADS, select


def _format(microseconds: float | None) -> str:
    return "-" if microseconds is None else f"{microseconds:.{1 if microseconds < 100 else 0}f}"


def _verdict(result: Measurement) -> Text:
    if result.wrong:
        return Text(f"WRONG: {', '.join(result.wrong)}", "bold red")
    if result.target is None or "default" not in result.times:
        return Text("ok")
    return Text("met", "green") if result.times["default"] <= result.target else Text("missed", "yellow")


def tabulate(results: Sequence[Measurement], contenders: Sequence[str]) -> Table:
    contenders = [each for each in contenders if any(each in result.times for result in results)]
    has_calls = any(result.intercepted_calls is not None for result in results)
    table = Table(
        "microseconds", *contenders, "floor", "target", *["intercepted"] * has_calls, "", box=None, pad_edge=False
    )
    for column in table.columns[1:-1]:
        column.justify = "right"
    for result in results:
        times = [*map(result.times.get, contenders), result.floor, result.target]
        calls = "-" if result.intercepted_calls is None else str(result.intercepted_calls)
        table.add_row(Text(result.name), *map(_format, times), *[calls] * has_calls, _verdict(result))
    return table


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="run the workloads whose name contains one of these (default: all)")
    parser.add_argument("--list", action="store_true", help="print their names, and time nothing")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="what to time")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    parser.add_argument("--sweep", type=int, metavar="COUNT", help="draw this many random workloads instead")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep (default: 0)")
    parser.add_argument("--fresh", action="store_true", help="give the sweep's calls shapes that never repeat")
    parser.add_argument("--accelerated", action="store_true", help="sweep torch's own calls, under accelerate()")
    parser.add_argument("--most-items", type=float, help="of a drawn workload (default: 1e9, or 1e6 with --fresh)")
    options = parser.parse_args(arguments)

    if (options.fresh or options.accelerated) and not options.sweep:
        parser.error("--fresh and --accelerated go with --sweep")
    most_items = (1e6 if options.fresh else 1e9) if options.most_items is None else options.most_items
    if most_items < sweep.FEWEST_ITEMS:
        parser.error(f"--most-items must be at least {sweep.FEWEST_ITEMS}")
    drawn = sweep.draw_workloads(options.sweep or 0, options.seed, most_items, options.fresh, options.accelerated)
    chosen = select(drawn or WORKLOADS, options.names, parser)
    if options.list:
        print(*(workload.name for workload in chosen), sep="\n")
        return 0
    if not torch.cuda.is_available():
        parser.error("the benchmarks need an NVIDIA GPU")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")

    os.environ.setdefault("GPUPRIMS_BACKGROUND_JOBS", "0")  # compilers beside the timing would disturb it
    copy_rate = timing.copy_rate()
    setup = {
        "gpu": torch.cuda.get_device_name(),
        "torch": f"torch {torch.__version__}",
        "cub": " and ".join(map(str, cub.find_headers())) if "cub" in options.only else "no CUB",
        "copy_rate": f"copies at {copy_rate / 1e6:.2f} TB/s",
    }
    progress = track(chosen, "Timing", console=Console(stderr=True), auto_refresh=False, transient=True)
    results = []
    for workload in progress:
        try:
            results.append(measure(workload, options.only, copy_rate))
        except torch.OutOfMemoryError:  # the check in float64 takes many times the workload's own memory
            print(f"out of memory: {workload.name}", file=sys.stderr)
    if options.sweep:  # the worst comes last, where it stays on the screen
        results.sort(key=lambda result: result.times.get("default", 0) / (result.target or math.inf))

    console = Console(highlight=False, width=None if sys.stdout.isatty() else 160)
    console.print("; ".join(setup.values()))
    console.print(tabulate(results, options.only))
    if options.json:
        options.json.write_text(json.dumps({**setup, "results": list(map(asdict, results))}, indent=1))
    return int(any(result.wrong for result in results))


if __name__ == "__main__":
    sys.exit(main())
