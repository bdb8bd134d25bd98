"""runs.cu with a long inverse. Its ranks are put in the input's order by a sort, which beats scattering them."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from gpuprims.compact.cuda import runs
from gpuprims.compact.policy import Tiles
from gpuprims.compact.problem import Runs
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch
from gpuprims.sort.operations import sort_by_key


def declines(problem: Runs, policy: Tiles, gpu: Gpu) -> str | None:
    return None if problem.count >= policy.min_sorted_inverse else "the scatter of a short inverse stays in the cache"


def prepare(problem: Runs, policy: Tiles, gpu: Gpu) -> Launch:
    order, inverse = problem.inputs[1], problem.outputs[1]
    assert order is not None
    encode = runs.prepare(replace(problem, inputs=(problem.input, None, None)), policy, gpu)
    sort = sort_by_key.nest(input=order, payload=inverse, dim=0, descending=False, out=(order, inverse))
    allocate_order, allocate_ranks = map(problem.allocator, (order, inverse))

    def launch(input: Tensor, order: Tensor, fill_value: Any, values: Tensor, inverse: Tensor, *others: Tensor) -> None:
        encode(input, None, fill_value, values, ranks := allocate_ranks(), *others)
        sort(order, ranks, allocate_order(), inverse)

    return launch
