"""Checks and times one workload."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

import gpuprims
from benchmarks import timing
from benchmarks.problems import Call
from benchmarks.workloads import FasterThanPeers, OfFloor, TimesTorch, Workload

OUR_BACKENDS = {"default": "auto", "cuda": "cuda", "triton": "triton"}
PEERS = ("torch", "cub", "cusparse", "scatter_add")
CONTENDERS = (*OUR_BACKENDS, *PEERS)


@dataclass
class Measurement:
    name: str
    floor: float
    target: float | None = None
    times: dict[str, float] = field(default_factory=dict)  # a contender that does not take the workload is absent
    kernels: dict[str, str] = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)


def _time(workload: Workload, call: Call, of_neighbours: Sequence[Call] = ()) -> float:
    if not workload.is_wall_time:
        return timing.device_time(call)
    call()
    return timing.host_time(of_neighbours or [call] * timing.ROUNDS * timing.BACK_TO_BACK_CALLS)


def measure(workload: Workload, contenders: Sequence[str], copy_rate: float) -> Measurement:
    torch.manual_seed(0)
    problem = workload.build()
    result = Measurement(workload.name, problem.moved_bytes / copy_rate)

    time_of_kernel: dict[str, float] = {}
    for contender in filter(OUR_BACKENDS.__contains__, contenders):
        with gpuprims.use_backend(OUR_BACKENDS[contender]), problem.around_ours():
            choice = gpuprims.explain(problem.ours)
            if contender not in ("default", choice.backend):
                continue
            if choice.kernel not in time_of_kernel:
                is_right = problem.is_right(problem.ours())
                time_of_kernel[choice.kernel] = _time(workload, problem.ours, [x.ours for x in problem.neighbours])
                if not (is_right and all(each.is_right(each.ours()) for each in problem.neighbours[-3:])):
                    result.wrong.append(choice.kernel)
        result.times[contender], result.kernels[contender] = time_of_kernel[choice.kernel], choice.kernel
    if "torch" in contenders:
        with problem.around_torch():
            result.times["torch"] = _time(workload, problem.torch, [x.torch for x in problem.neighbours])
    if "cub" in contenders and problem.prepare_cub:
        result.times["cub"] = min(_time(workload, call) for call in problem.prepare_cub())
    for peer, prepare in problem.other_peers.items():
        if peer in contenders:
            result.times[peer] = _time(workload, prepare())

    if isinstance(workload.target, OfFloor):
        result.target = result.floor / workload.target.share + workload.target.launch
    elif isinstance(workload.target, FasterThanPeers):
        times = [result.times[peer] for peer in PEERS if peer in result.times]
        result.target = min(times) / workload.target.factor if times else None
    elif not isinstance(workload.target, TimesTorch):
        result.target = workload.target
    elif "torch" in result.times:
        result.target = workload.target.factor * result.times["torch"]
    return result
