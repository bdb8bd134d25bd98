"""Launches counting.cu."""

from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.sort.cuda.items import key_order, key_parameters
from gpuprims.sort.policy import Counting
from gpuprims.sort.problem import Sort

MIN_BLOCK_ITEMS = 8192
MIN_ITEMS = 16384  # up to here, the block sort is faster


def declines(problem: Sort, policy: Counting, gpu: Gpu) -> str | None:
    if problem.has_values or problem.dtype.itemsize > 2 or problem.rows > 1 or problem.offset_count:
        return "it sorts one flat array of 8- or 16-bit keys, without indices or values"
    min_items = max(policy.min_items_per_key << 8 * problem.dtype.itemsize, MIN_ITEMS)
    return f"it needs more than {min_items} items to be the fastest" if problem.length <= min_items else None


def prepare(problem: Sort, policy: Counting, gpu: Gpu) -> Launch:
    residues = next_power_of_two(ceil_div(4 << 8 * problem.dtype.itemsize, gpu.shared_bytes - KIB))
    blocks = min(gpu.multiprocessors, ceil_div(problem.length, MIN_BLOCK_ITEMS) * residues)
    run = entry_point(
        __file__, gpu, key_order(problem), problem.length, blocks, **key_parameters(problem), kResidues=residues
    )
    launch = with_scratch(run)
    return problem.through_contiguous_rows(lambda rows: launch)
