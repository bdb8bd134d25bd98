"""Launches nonzero.cu."""

import torch

from gpuprims.compact.cuda.compaction import prepare_compaction
from gpuprims.compact.policy import Tiles
from gpuprims.compact.problem import Nonzero
from gpuprims.compact.sizes import fill_bits
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.symbolic import sym_max

MAX_RANK = 8


def declines(problem: Nonzero, policy: Tiles, gpu: Gpu) -> str | None:
    return None if len(problem.input.shape) <= MAX_RANK else f"it takes up to {MAX_RANK} dimensions"


def prepare(problem: Nonzero, policy: Tiles, gpu: Gpu) -> Launch:
    shape, _, dtype = problem.input
    divided = (1, *shape[1:], *[1] * MAX_RANK)[:MAX_RANK]  # the first coordinate is what the divisions leave
    extents = Struct(rank=len(shape), of_dim=[divisor(sym_max(extent, 1)) for extent in divided])
    run = prepare_compaction(__file__, problem, policy, gpu, dtype, extents, Item=dtype, kMaxRank=MAX_RANK)
    return lambda input, fill_value, positions, total: run(input, fill_bits(fill_value, torch.int64), positions, total)
