"""Launches in_memory.cu."""

from gpuprims.bincount.cuda.rows import blocks_per_row, edge_type, row_shape, with_edges
from gpuprims.bincount.policy import InMemory
from gpuprims.bincount.problem import Count
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.symbolic import sym_max


def declines(problem: Count, policy: InMemory, gpu: Gpu) -> str | None:
    if problem.inner > 1 or problem.outer > gpu.multiprocessors:
        return "it counts a few contiguous rows"
    max_items = sym_max(policy.small_input_items, problem.outer * problem.bins // policy.bins_per_item)
    return "there are enough items to partition them by bin range" if problem.count > max_items else None


def prepare(problem: Count, policy: InMemory, gpu: Gpu) -> Launch:
    row_blocks = blocks_per_row(problem, gpu.multiprocessors * policy.blocks_per_sm, policy.min_block_bytes)
    shape = row_shape(problem, row_blocks)
    run = entry_point(
        __file__,
        gpu,
        shape,
        Value=problem.dtype,
        Edge=edge_type(problem),
        kThreads=policy.threads,
        kVectors=policy.vectors,
    )
    return with_edges(problem, run)
