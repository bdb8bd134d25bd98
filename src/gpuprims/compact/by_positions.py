"""Compresses wide rows, or an inner dimension, as a gather by the mask's positions. Dropped rows are not read."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import compact
from gpuprims.compact.problem import TOTAL, Compress
from gpuprims.compact.sizes import fill_bits
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.runtime.symbolic import later
from gpuprims.segment_reduce import formulas
from gpuprims.segment_reduce import operations as segments


def declines(problem: Compress, policy: None, gpu: Gpu) -> str | None:
    return None if problem.count else "there are no items"


def prepare(problem: Compress, policy: None, gpu: Gpu) -> Launch:
    positions, dtype = TensorSpec.contiguous((problem.size, 1), torch.int64), problem.input.dtype
    find = compact.operations.nonzero.nest(
        input=problem.inputs[1], fill_value=-1, size=problem.size, out=(positions, TOTAL)
    )
    gather = segments.spread.nest(
        scale=problem.input._replace(shape=problem.input.shape or (1,), strides=problem.input.strides or (1,)),
        indices=TensorSpec.contiguous((problem.size,), torch.int64),
        formula=formulas.COPY.name,
        axis=problem.dim,
        length=problem.size,
        unsafe=True,
        out=problem.outputs[0],
    )
    allocate, extents = problem.allocator(positions), later((problem.outer, problem.size, problem.inner))

    def launch(input: Tensor, mask: Tensor, fill_value: Any, kept: Tensor, total: Tensor) -> None:
        find(mask, places := allocate(), total)
        gather(input, places.view(-1), kept)
        if fill_bits(fill_value, dtype):  # the gather pads with zeros
            kept.view(extents()).masked_fill_(places < 0, fill_value)

    return launch
