"""Searches for better policies on this GPU, and prints the entries to contribute.

Each policy that the workloads use is changed one field at a time, for as long as their geometric mean time falls.
"""

import argparse
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch
from triton.errors import TritonError

import gpuprims
from benchmarks import timing
from benchmarks.problems import Problem
from benchmarks.workloads import WORKLOADS, Workload, select
from gpuprims.bincount import policy as bincount
from gpuprims.commands.build import build_in_parallel
from gpuprims.runtime.architecture import KIB, MIB, Gpu, gpu_of
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.dispatch.operation import forget_plans
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.runtime.dispatch.recording import Call
from gpuprims.runtime.dispatch.registry import PolicyTable, choose
from gpuprims.scan import policy as scan
from gpuprims.segment_reduce import policy as segments
from gpuprims.select import policy as selection
from gpuprims.sort import policy as sort
from gpuprims.vectoradd import policy as vectoradd

MIN_GAIN = 1.02  # less is noise
_TILES = {"blocks_per_sm": (3, 4, 6, 8), "thread_bytes": (64, 128), "prefetch_bytes": (0, 6 * MIB, 12 * MIB, 24 * MIB)}
_WALK = {"threads": (512, 1024), "vectors": (2, 4, 8)}
_WARPS = {"warps": (1, 2, 4, 8)}

_TABLES = {"programs_per_sm": (2, 4, 6, 8), "items_per_slot": (4, 16, 64)}
CANDIDATES: dict[type, dict[str, Sequence[Any]]] = {
    scan.Rows: {**_TILES, "radix": (32, 64, 128)},
    scan.Columns: {**_TILES, "heavy_blocks_per_sm": (3, 4, 5), "strip_bytes": (64, 128)},
    scan.Lines: {"threads": (64, 128, 256), "registers": (16, 32, 64), "threads_per_sm": (2048, 4096, 8192)},
    scan.Flat: {"thread_bytes": (16, 32, 64)},
    scan.Boxes: {"boxes_per_program": (2, 4, 8, 16, 32), "light_boxes_per_program": (1, 2, 4, 8)},
    sort.Block: {"blocks_per_sm": (1, 2, 3, 4)},
    sort.SampleSort: {"threads": (352, 384, 448, 512), "leaf_fill": (0.62, 0.8, 0.85, 0.9)},
    sort.FewGroups: {"threads": (256, 512), "blocks_per_sm": (1, 2)},
    sort.Radix: {"threads": (256, 512, 1024), "min_slice_items": (1024, 2048, 4096)},
    sort.Passes: {"programs_per_sm": (4, 8, 16)},
    sort.Rows: {"thread_items": (8, 16)},
    vectoradd.Strided: {"threads": (128, 256, 512), "vectors": (1, 2, 4)},
    vectoradd.Transposed: {"threads": (128, 256, 512)},
    vectoradd.Tiled: {**_WARPS, "tile_bytes": (2 * KIB, 4 * KIB, 8 * KIB)},
    bincount.OnChip: _WALK,
    bincount.InMemory: _WALK,
    bincount.Bands: {"tile_threads": (256, 512), "tile_blocks_per_sm": (1, 2, 3)},
    bincount.Programs: {**_WARPS, "programs_per_sm": (4, 8, 16)},
    bincount.Histograms: _TABLES,
    bincount.Windows: _TABLES,
    bincount.Sums: _TABLES,
    selection.RowsInRegisters: {"thread_items": (16, 32, 64)},
    selection.Rows: {"thread_items": (8, 16, 32, 64)},
    selection.Sampled: {
        "filter_threads": (128, 256, 512),
        "filter_blocks_per_sm": (2, 4, 6),
        "max_tile_bytes": (32 * KIB, 64 * KIB, 128 * KIB),
        "max_samples": (2048, 4096, 8192),
        "max_last_list": (2**14, 2**16, 2**18),
    },
    selection.RadixSelect: {"warps": (4, 8), "items": (1024, 2048, 4096), "programs_per_sm": (4, 6, 8)},
    selection.Chunks: {**_WARPS, "items": (2048, 4096, 8192)},
    segments.Owners: {"threads": (256, 512), "blocks_per_sm": (1, 2), "strip_bytes": (64, 128, 256)},
    segments.MergePath: {
        "threads": (128, 256),
        "thread_bytes": (96, 128, 176),
        "blocks_per_sm": (4, 5, 6),
        "min_tiles": (1, 3, 6),
    },
    segments.Chunks: {
        "threads": (128, 256),
        "blocks_per_sm": (3, 4, 6, 8),
        "strip_bytes": (64, 128, 256, 512),
        "share": (32, 64, 128),
        "min_tiles": (2, 4, 8),
    },
    segments.Dots: {"threads": (128, 256), "lane_vectors": (1, 2, 4, 8)},
    segments.Spreading: {"threads": (128, 256), "tile_bytes": (8 * KIB, 16 * KIB, 32 * KIB)},
    segments.Levels: {**_WARPS, "items": (256, 512, 1024), "steps": (8, 16, 32)},
    segments.Tiles: {**_WARPS, "items": (256, 512, 1024)},
}


@dataclass
class Use:
    """Of one policy."""

    workloads: dict[str, Workload] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)


def _build(workload: Workload) -> Problem:
    torch.manual_seed(0)
    return workload.build()


def _gpu() -> Gpu | None:
    return gpu_of(torch.device("cuda", torch.cuda.current_device())) if torch.cuda.is_available() else None


def table_name(policy: Any, key: str) -> str:
    """The name, in its primitive's policy.py, of the table that holds this very policy."""
    tables = vars(sys.modules[type(policy).__module__]).items()
    return next(name for name, table in tables if isinstance(table, PolicyTable) and table[key] is policy)


def find_uses(workloads: Sequence[Workload]) -> dict[tuple[str, str], Use]:
    """By the module and name of each table. It runs the workloads, since a backward pass has kernels of its own."""
    uses: dict[tuple[str, str], Use] = defaultdict(Use)
    for workload in workloads:
        problem = _build(workload)
        with gpuprims.record_calls() as calls:
            problem.ours()
        for call in calls:
            if type(call.policy) in CANDIDATES:
                use = uses[type(call.policy).__module__, table_name(call.policy, call.architecture)]
                use.calls.append(call)
                use.workloads[workload.name] = workload
    return uses


@contextmanager
def with_policy(table: PolicyTable, policy: Any, key: str) -> Iterator[None]:
    try:
        with mock.patch.dict(table, {key: policy}):
            forget_plans()
            yield
    finally:
        forget_plans()


def neighbours(policy: Any) -> list[Any]:
    """Itself first."""
    changes = ({name: value} for name, values in CANDIDATES[type(policy)].items() for value in values)
    return list(dict.fromkeys([policy, *(replace(policy, **change) for change in changes)]))


def _choose_again(call: Call) -> Call:
    return choose(call.kernel.partition(".")[0], call.name, call.problem, call.backend)[0]


def _build_kernels(table: PolicyTable, variants: Sequence[Any], use: Use) -> None:
    gpu, builds = _gpu(), set()
    for variant in variants:
        with dry_run(gpu), with_policy(table, variant, gpu.key):
            builds.update(build.alone for call in use.calls for build in _choose_again(call).builds)
    list(build_in_parallel([spec for spec in builds if not cache.is_built(spec)]))


def time_variants(table: PolicyTable, variants: Sequence[Any], use: Use) -> list[float]:
    """One that declines, does not build, does not launch or is wrong takes for ever."""
    _build_kernels(table, variants, use)
    times: list[list[float]] = [[] for _ in variants]
    for workload in use.workloads.values():
        problem = _build(workload)
        for variant, own in zip(variants, times, strict=True):
            with with_policy(table, variant, _gpu().key):
                try:
                    is_taken = all(_choose_again(call).policy is variant for call in use.calls)
                    is_right = is_taken and math.inf not in own and problem.is_right(problem.ours())
                except (RuntimeError, TritonError):
                    torch.cuda.synchronize()  # raises again if the GPU can no longer be used
                    is_right = False
                own.append(timing.device_time(problem.ours) if is_right else math.inf)
    return list(map(statistics.geometric_mean, times))


def search(table: PolicyTable, key: str, use: Use) -> tuple[Any, float]:
    """The best policy found, and how many times as fast it is as the table's."""
    best, gain = table[key], 1.0
    while True:
        variants = neighbours(best)
        times = time_variants(table, variants, use)
        if times[0] <= MIN_GAIN * min(times):
            return best, gain
        best, gain = variants[times.index(min(times))], gain * times[0] / min(times)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tune", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="tune on the workloads whose name contains one of these (default: all)"
    )
    parser.add_argument("--backend", choices=("cuda", "triton"), default="cuda", help="default: cuda")
    options = parser.parse_args(arguments)
    # The host's time does not depend on a policy.
    workloads = select([each for each in WORKLOADS if not each.is_wall_time], options.names, parser)
    gpu = _gpu()
    if gpu is None:
        parser.error("tuning needs an NVIDIA GPU of sm_80 or newer")

    print(f"# {torch.cuda.get_device_name()}, which takes the policies of {gpu.key}; torch {torch.__version__}")
    with gpuprims.use_backend(options.backend):
        for (module, name), use in find_uses(workloads).items():
            table, kernels = getattr(sys.modules[module], name), sorted({call.kernel for call in use.calls})
            print(f"\n# {' and '.join(kernels)}, on {len(use.workloads)} workloads:\n# {table[gpu.key]}", flush=True)
            best, gain = search(table, gpu.key, use)
            if best == table[gpu.key]:
                print("# Nothing is faster.")
            else:
                print(f"# {gain:.2f} times as fast with this entry in the table {name} of {module}:\n{gpu.key}={best}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
