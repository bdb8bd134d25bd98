"""A top-k of more items than a block can sort: sampled.cu lists them, and a short sort orders them.

An entry with a key of up to 32 bits is sorted as one int64, from which leading.cu writes the results. Wider keys take
two sorts: of the positions, and then a stable one of the items there.
"""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point, specialize_on
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.select.cuda.queries import MAX_THREADS, query_shape
from gpuprims.select.cuda.sampled import prepare_run, why_not_sampled
from gpuprims.select.policy import Sampled
from gpuprims.select.positions import prepare_finish
from gpuprims.select.problem import Selection
from gpuprims.sort import operations as sorts
from gpuprims.sort.cuda.items import key_order, key_parameters


def declines(problem: Selection, policy: Sampled, gpu: Gpu) -> str | None:
    return why_not_sampled(problem)


def prepare(problem: Selection, policy: Sampled, gpu: Gpu) -> Launch:
    packs_keys = problem.dtype.itemsize <= 4
    listed = TensorSpec.contiguous((problem.rows, problem.count), torch.int64 if packs_keys else torch.int32)
    run, allocate = prepare_run(problem, policy, gpu, lists_leading=True), problem.allocator(listed)
    sort = sorts.sort_values.nest(input=listed, dim=1, descending=False)
    if packs_keys:
        shape = query_shape(problem, 0, problem.count, MAX_THREADS)
        finish = entry_point(
            __file__, gpu, key_order(problem), shape, variants=specialize_on(), **key_parameters(problem)
        )
    else:
        finish = prepare_finish(problem)

    def launch(input: Tensor, ranks: None, offsets: None, *outputs: Any) -> None:
        leading = allocate()
        run(input, None, None, leading)
        finish(input, sort(leading).long(), *outputs)

    return launch
