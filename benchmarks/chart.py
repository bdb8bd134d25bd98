"""Draws the README's chart from a report of `python -m benchmarks --json`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

HEADLINES = {
    "scan/f32 2^28": "cumsum, 2^28 float32",
    "scan/f32 [64,151936]": "cumsum, 64 rows of logits",
    "sort/values f32 normal 1e8": "sort values, 1e8 float32",
    "sort/values i64 random bits 2^26": "sort values, 2^26 int64",
    "sort/indexed f32 [64,151936] desc": "sort, 64 rows of logits",
    "sort/group_by 16384 ids, 256 groups": "group 16,384 ids by expert",
    "vectoradd/f16 8192^2 transposed": "a + b.t(), 8192^2 float16",
    "bincount/u8 256 bins 2^29": "bincount, 2^29 uint8",
    "bincount/i32 1024 bins 2^26 f32 weights": "weighted bincount, 2^26",
    "segment_reduce/sum f32 2^26 len powerlaw": "segment sum, power law",
}
PEERS = {"torch": ("torch", "#d9730d"), "cub": ("CUB", "#3f7fbf")}
BAR_HEIGHT = 0.38


def draw(report: dict) -> Figure:
    times = {result["name"]: result["times"] for result in report["results"]}
    rows = {label: times[name] for name, label in HEADLINES.items() if name in times}
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for at, (peer, (name, colour)) in enumerate(PEERS.items()):
        gains = {row: each[peer] / each["default"] for row, each in enumerate(rows.values()) if peer in each}
        places = [row + (at - 0.5) * BAR_HEIGHT for row in gains]
        axes.bar_label(axes.barh(places, gains.values(), BAR_HEIGHT, label=name, color=colour), fmt=" %.1fx")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=f"the peer's time over gpuprims' ({report['gpu']})", ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("image", type=Path)
    options = parser.parse_args(arguments)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw(json.loads(options.report.read_text())).savefig(options.image)


if __name__ == "__main__":
    main()
