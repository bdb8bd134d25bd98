"""Checks and times one workload."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

import gpuprims
from benchmarks import timing
from benchmarks.workloads import OfFloor, TimesTorch, Workload

OUR_BACKENDS = {"default": "auto", "cuda": "cuda", "triton": "triton"}
CONTENDERS = (*OUR_BACKENDS, "torch", "cub")


@dataclass
class Measurement:
    name: str
    floor: float
    target: float | None = None
    times: dict[str, float] = field(default_factory=dict)  # a contender that does not take the workload is absent
    kernels: dict[str, str] = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)


def measure(workload: Workload, contenders: Sequence[str], copy_rate: float) -> Measurement:
    torch.manual_seed(0)
    problem = workload.build()
    clock = timing.host_time if workload.name.startswith("call/") else timing.device_time
    result = Measurement(workload.name, problem.moved_bytes / copy_rate)

    time_of_kernel: dict[str, float] = {}
    for contender in filter(OUR_BACKENDS.__contains__, contenders):
        with gpuprims.use_backend(OUR_BACKENDS[contender]):
            choice = gpuprims.explain(problem.ours)
            if contender not in ("default", choice.backend):
                continue
            if choice.kernel not in time_of_kernel:
                if not problem.is_right(problem.ours()):
                    result.wrong.append(choice.kernel)
                time_of_kernel[choice.kernel] = clock(problem.ours)
        result.times[contender], result.kernels[contender] = time_of_kernel[choice.kernel], choice.kernel
    if "torch" in contenders:
        result.times["torch"] = clock(problem.torch)
    if "cub" in contenders and problem.prepare_cub:
        result.times["cub"] = clock(problem.prepare_cub())

    if isinstance(workload.target, OfFloor):
        result.target = result.floor / workload.target.share + workload.target.launch
    elif not isinstance(workload.target, TimesTorch):
        result.target = workload.target
    elif "torch" in result.times:
        result.target = workload.target.factor * result.times["torch"]
    return result
