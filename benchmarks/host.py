"""Small calls in the settings of a real program, where the host's time is all that counts."""

import dataclasses
import functools
import random
from collections.abc import Callable

import torch
from torch import Tensor

import gpuprims
from benchmarks import inputs, problems
from benchmarks.problems import Problem

LENGTH, WIDTH, BINS, SEGMENTS = 1000, 16, 64, 100
NEW_LENGTHS = [length for length in range(LENGTH // 2, LENGTH * 3 // 2) if length != LENGTH]

OfLength = Callable[[int], Problem]


def _offsets(length: int) -> Tensor:
    return torch.arange(SEGMENTS + 1, device="cuda") * length // SEGMENTS


def cumsum(length: int, backward: bool = False) -> Problem:
    ours, theirs = (functools.partial(module.cumsum, dim=1) for module in (gpuprims.scan, torch))
    return problems.of_functions(ours, theirs, inputs.normal((length, WIDTH), torch.float32), backward=backward)


def sort(length: int) -> Problem:
    return problems.sort((length, WIDTH), torch.float32)


def add(length: int) -> Problem:
    return problems.add((length, WIDTH), torch.float32, allocates=True)


def bincount(length: int) -> Problem:
    return problems.bincount(length, torch.int64, BINS, gives_length=False)


def segment_sum(length: int, backward: bool = False) -> Problem:
    return problems.segment_reduce((length, WIDTH), torch.float32, "sum", _offsets, backward)


def sum_by_ids(length: int) -> Problem:
    return problems.index_add((length, WIDTH), torch.float32, SEGMENTS)


def with_backward(build: Callable[..., Problem]) -> OfLength:
    return functools.partial(build, backward=True)


def on_default_device(build: OfLength) -> OfLength:
    def setting() -> torch.device:
        return torch.device("cuda")

    return lambda length: dataclasses.replace(build(length), around_ours=setting, around_torch=setting)


def accelerated(build: OfLength) -> OfLength:
    def of_length(length: int) -> Problem:
        problem = build(length)
        problem.ours()  # builds the kernel, which an accelerated call may not wait for
        return dataclasses.replace(problem, ours=problem.torch, around_ours=gpuprims.accelerate)

    return of_length


def compiled_cumsum(length: int) -> Problem:
    x, (ours, theirs) = inputs.normal((length, WIDTH), torch.float32), _compiled_cumsums()
    return dataclasses.replace(
        problems.of_functions(gpuprims.scan.cumsum, torch.cumsum, x), ours=lambda: ours(x), torch=lambda: theirs(x)
    )


@functools.cache
def _compiled_cumsums() -> tuple[Callable[[Tensor], Tensor], ...]:
    functions = (lambda x: gpuprims.scan.cumsum(x, 1), lambda x: torch.cumsum(x, 1))
    return tuple(torch.compile(function, dynamic=True, fullgraph=True) for function in functions)


def repeated(build: OfLength) -> Problem:
    return dataclasses.replace(build(LENGTH), prepare_cub=None)


def fresh(build: OfLength) -> Problem:
    lengths = random.Random(0).sample(NEW_LENGTHS, len(NEW_LENGTHS))
    return dataclasses.replace(repeated(build), neighbours=[build(length) for length in lengths])
