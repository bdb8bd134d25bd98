"""Searches for better policies on this GPU, and prints the entries to contribute.

Each policy that the workloads use is changed one field at a time, for as long as their geometric mean time falls.
"""

import argparse
import functools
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
from gpuprims.runtime import cache, operation, registry
from gpuprims.runtime.architecture import KIB, MIB, gpu_of
from gpuprims.runtime.cuda import listing_units
from gpuprims.scan import policy as scan
from gpuprims.segment_reduce import policy as segments
from gpuprims.sort import policy as sort
from gpuprims.vectoradd import policy as vectoradd

LEAST_GAIN = 1.02  # less is noise
_TILES = {"blocks": (3, 4, 6, 8), "thread_bytes": (64, 128), "prefetch_bytes": (0, 6 * MIB, 12 * MIB, 24 * MIB)}
_WALK = {"threads": (512, 1024), "vectors": (2, 4, 8)}
_WARPS = {"warps": (1, 2, 4, 8)}

CANDIDATES: dict[type, dict[str, Sequence[Any]]] = {
    scan.Rows: {**_TILES, "radix": (32, 64, 128)},
    scan.Columns: {**_TILES, "heavy_blocks": (3, 4, 5), "strip_bytes": (64, 128)},
    scan.Lines: {"threads": (64, 128, 256), "registers": (16, 32, 64), "busy_threads": (2048, 4096, 8192)},
    scan.Flat: {"thread_bytes": (16, 32, 64)},
    scan.Boxes: {"items": (512, 1024, 2048), "chunks": (2, 4, 8), "light_chunks": (1, 2, 4)},
    sort.Block: {"blocks": (1, 2, 3, 4)},
    sort.Distribution: {"threads": (352, 384, 448, 512), "leaf_share": (0.62, 0.8, 0.85, 0.9)},
    sort.FewGroups: {"threads": (256, 512), "blocks": (1, 2)},
    sort.Rows: {"thread_items": (8, 16)},
    vectoradd.Strided: {"threads": (128, 256, 512), "vectors": (1, 2, 4)},
    vectoradd.Transposed: {"threads": (128, 256, 512)},
    vectoradd.Tiled: {**_WARPS, "tile_bytes": (2 * KIB, 4 * KIB, 8 * KIB)},
    bincount.OnChip: _WALK,
    bincount.InMemory: _WALK,
    bincount.Bands: {"tile_threads": (256, 512), "tile_blocks": (1, 2, 3)},
    bincount.Programs: {**_WARPS, "programs": (4, 8, 16)},
    segments.MergePath: {
        "threads": (128, 256),
        "thread_bytes": (96, 128, 176),
        "strip_bytes": (128, 256, 512),
        "blocks": (4, 5, 6),
        "least_tiles": (1, 3, 6),
    },
    segments.Spreading: {"threads": (128, 256), "tile_bytes": (8 * KIB, 16 * KIB, 32 * KIB)},
    segments.Levels: {**_WARPS, "items": (256, 512, 1024), "steps": (8, 16, 32)},
    segments.Tiles: {**_WARPS, "items": (256, 512, 1024)},
}


@dataclass
class Use:
    """Of one policy."""

    kernels: set[str] = field(default_factory=set)
    workloads: dict[str, Workload] = field(default_factory=dict)
    requests: list[tuple[Any, ...]] = field(default_factory=list)  # the arguments of registry.choose


def _build(workload: Workload) -> Problem:
    torch.manual_seed(0)
    return workload.build()


def find_uses(workloads: Sequence[Workload]) -> dict[Any, Use]:
    """By running them, since a backward pass has kernels of its own."""
    uses: dict[Any, Use] = defaultdict(Use)

    def choose(workload: Workload, *request: Any) -> Any:
        choice, launch = registry.choose(*request)
        if type(choice.policy) in CANDIDATES:
            use = uses[choice.policy]
            use.kernels.add(choice.kernel)
            use.requests.append(request)
            use.workloads[workload.name] = workload
        return choice, launch

    for workload in workloads:
        problem = _build(workload)
        operation.forget_plans()
        with mock.patch.object(operation, "choose", functools.partial(choose, workload)):
            problem.ours()
    return uses


@contextmanager
def in_place_of(policy: Any, other: Any) -> Iterator[None]:
    changed = {
        key: [entry._replace(policy=other) if entry.policy == policy else entry for entry in entries]
        for key, entries in registry.REGISTRY.items()
    }
    with mock.patch.dict(registry.REGISTRY, changed):
        operation.forget_plans()
        yield
    operation.forget_plans()


def neighbours(policy: Any) -> list[Any]:
    """Itself first."""
    changes = ({name: value} for name, values in CANDIDATES[type(policy)].items() for value in values)
    return list(dict.fromkeys([policy, *(replace(policy, **change) for change in changes)]))


def _build_kernels(policy: Any, variants: Sequence[Any], use: Use) -> None:
    with listing_units() as units:
        for variant in variants:
            with in_place_of(policy, variant):
                for request in use.requests:
                    registry.choose(*request)
    list(build_in_parallel([unit for unit in set(units) if not cache.is_built(unit)]))


def time_variants(policy: Any, variants: Sequence[Any], use: Use) -> list[float]:
    """One that declines, does not build, does not launch or is wrong takes for ever."""
    _build_kernels(policy, variants, use)
    times: list[list[float]] = [[] for _ in variants]
    for workload in use.workloads.values():
        problem = _build(workload)
        for variant, own in zip(variants, times, strict=True):
            with in_place_of(policy, variant):
                try:
                    is_taken = all(registry.choose(*request)[0].policy == variant for request in use.requests)
                    is_right = is_taken and math.inf not in own and problem.is_right(problem.ours())
                except (RuntimeError, TritonError):
                    torch.cuda.synchronize()  # raises again if the GPU can no longer be used
                    is_right = False
                own.append(timing.device_time(problem.ours) if is_right else math.inf)
    return list(map(statistics.geometric_mean, times))


def search(policy: Any, use: Use) -> tuple[Any, float]:
    """The best policy found, and how many times as fast it is."""
    best, gain = policy, 1.0
    while True:
        variants = neighbours(best)
        times = time_variants(policy, variants, use)
        if times[0] <= LEAST_GAIN * min(times):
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
    workloads = select([each for each in WORKLOADS if not each.name.startswith("call/")], options.names, parser)
    gpu = gpu_of(torch.device("cuda", torch.cuda.current_device())) if torch.cuda.is_available() else None
    if gpu is None:
        parser.error("tuning needs an NVIDIA GPU of sm_80 or newer")

    print(f"# {torch.cuda.get_device_name()}, which takes the policies of {gpu.key}; torch {torch.__version__}")
    with gpuprims.use_backend(options.backend):
        for policy, use in find_uses(workloads).items():
            print(
                f"\n# {' and '.join(sorted(use.kernels))}, on {len(use.workloads)} workloads:\n# {policy}", flush=True
            )
            best, gain = search(policy, use)
            if best == policy:
                print("# Nothing is faster.")
            else:
                print(
                    f"# {gain:.2f} times as fast with this keyword in its registration, in {type(policy).__module__}:"
                )
                print(f"{gpu.key}={best}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
