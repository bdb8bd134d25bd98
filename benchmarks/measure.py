"""Checks and times one workload."""

import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

import gpuprims
from benchmarks import timing
from benchmarks.problems import Call, Problem
from benchmarks.workloads import FasterThanPeers, NoSlower, OfFloor, TimesTorch, Workload

OUR_BACKENDS = {"default": "auto", "cuda": "cuda", "triton": "triton"}
PEERS = ("torch", "cub", "cusparse", "scatter_add")
CONTENDERS = (*OUR_BACKENDS, *PEERS)
# Of a comparison in turns, which must resolve a few percent. Slow calls get fewer rounds.
MAX_ROUNDS, MIN_ROUNDS = 15, 3
ROUND_MICROSECONDS, ALL_ROUNDS_MICROSECONDS = 2e4, 1e6


@dataclass
class Measurement:
    name: str
    floor: float
    target: float | None = None
    times: dict[str, float] = field(default_factory=dict)  # a contender that does not take the workload is absent
    kernels: dict[str, str] = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)
    intercepted_calls: int | None = None  # by accelerate(), where the target allows for them


def _time(workload: Workload, call: Call, of_neighbours: Sequence[Call] = ()) -> float:
    if not workload.is_wall_time:
        return timing.device_time(call)
    call()
    return timing.host_time(of_neighbours or [call] * timing.ROUNDS * timing.BACK_TO_BACK_CALLS)


def count_intercepted(call: Call) -> int:
    """Those that the code makes itself. On the torch backend each is one entry, where a taken call may be several."""
    with (
        gpuprims.accelerate(),
        gpuprims.use_backend("torch"),
        torch.autograd.set_multithreading_enabled(False),
        gpuprims.record_calls() as calls,
    ):
        call()
    return len(calls)


@contextmanager
def _as_contender(contender: str, problem: Problem) -> Iterator[None]:
    """Backward passes stay on this thread, which holds the choice of backend."""
    around = problem.around_torch if contender == "torch" else problem.around_ours
    backend = OUR_BACKENDS.get(contender, "auto")
    with gpuprims.use_backend(backend), around(), torch.autograd.set_multithreading_enabled(False):
        yield


def _wall_time(calls: Sequence[Call]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for call in calls:
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / len(calls) * 1e6


def _rounds(problem: Problem) -> list[list[Call]]:
    """Plain torch runs each call here, so that no contender pays alone for filling torch's caches."""
    problem.torch()
    if fresh := [each.torch for each in problem.neighbours]:
        _wall_time(fresh)
        return [fresh[at::MAX_ROUNDS] for at in range(min(MAX_ROUNDS, len(fresh)))]
    once = _wall_time([problem.torch])
    count = min(max(round(ALL_ROUNDS_MICROSECONDS / once), MIN_ROUNDS), MAX_ROUNDS)
    return [[problem.torch] * max(round(ROUND_MICROSECONDS / once), 1)] * count


def _measure_in_turns(problem: Problem, target: NoSlower, contenders: Sequence[str], result: Measurement) -> None:
    """The contenders make the same calls in alternating rounds, since the host's speed drifts by more than 3%."""
    ours = list(filter(OUR_BACKENDS.__contains__, contenders))
    times: dict[str, list[float]] = {each: [] for each in (*ours, "torch")}

    def is_right(contender: str, each: Problem) -> bool:
        with _as_contender(contender, problem):
            return each.is_right(each.ours())

    result.intercepted_calls = count_intercepted(problem.torch)
    wrong = {each for each in ours if not is_right(each, problem)}
    for at, calls in enumerate(_rounds(problem)):
        for contender in list(times)[:: -1 if at % 2 else 1]:
            with _as_contender(contender, problem):
                problem.torch()  # the first call after a change of kernels is slower
                times[contender].append(_wall_time(calls))
    result.wrong = [
        each for each in ours if each in wrong or not all(is_right(each, other) for other in problem.neighbours[-3:])
    ]
    result.times = {contender: statistics.median(each) for contender, each in times.items()}
    result.target = target.factor * result.times["torch"] + target.per_call * result.intercepted_calls


def measure(workload: Workload, contenders: Sequence[str], copy_rate: float) -> Measurement:
    torch.manual_seed(0)
    problem = workload.build()
    result = Measurement(workload.name, problem.moved_bytes / copy_rate)
    if isinstance(workload.target, NoSlower):
        _measure_in_turns(problem, workload.target, contenders, result)
        return result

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
