"""Orders a top-k that a kernel has written in the order of its positions."""

from torch import Tensor

from gpuprims.runtime.problem import Launch
from gpuprims.select.problem import Selection
from gpuprims.sort import operations as sorts


def then_sort(problem: Selection, select: Launch) -> Launch:
    if not (problem.is_leading and problem.is_sorted) or problem.count == 1:
        return select
    values, indices = problem.outputs
    sort = sorts.sort_by_key.nest(
        input=values, payload=indices, dim=problem.dim, descending=problem.descending, out=problem.outputs
    )
    allocators = list(map(problem.allocator, problem.outputs))

    def launch(input: Tensor, ranks: None, offsets: None, *outputs: Tensor) -> None:
        select(input, ranks, offsets, *(unsorted := [allocate() for allocate in allocators]))
        sort(*unsorted, *outputs)

    return launch
