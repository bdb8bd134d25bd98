"""What the launchers of compaction.cuh share."""

from typing import Any

import torch

from gpuprims.compact.policy import Tiles
from gpuprims.compact.problem import Compaction
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.symbolic import sym_max, sym_min

MAX_ROUNDS = 32  # a thread keeps its flags in one word


def prepare_compaction(
    module_file: str,
    problem: Compaction,
    policy: Tiles,
    gpu: Gpu,
    flag_dtype: torch.dtype,
    *arguments: int | Struct,
    pads: bool = True,
    **parameters: Any,
) -> Launch:
    """The file's `run`, which has been given its Sizes, `arguments` and its scratch."""
    rounds = min(policy.thread_bytes // flag_dtype.itemsize, MAX_ROUNDS)
    helpers = sym_min(problem.size // (policy.threads * rounds), 2 * gpu.multiprocessors) if pads else 0
    affordable = problem.count // (policy.threads * rounds * policy.min_tiles * gpu.multiprocessors)
    steps = sym_min(sym_max(affordable, 1), policy.max_steps)
    sizes = Struct(count=problem.count, size=problem.size, pads=pads, padding_blocks=helpers, steps=steps)
    parameters.update(kThreads=policy.threads, kBlocksPerSm=policy.blocks_per_sm, kRounds=rounds)
    return with_scratch(entry_point(module_file, gpu, sizes, *arguments, **parameters))
