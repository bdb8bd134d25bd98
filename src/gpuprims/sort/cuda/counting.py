"""Launches counting.cu."""

from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.cuda import Variants, entry_point, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import sym_min
from gpuprims.sort.cuda.items import key_order, key_parameters
from gpuprims.sort.policy import Counting
from gpuprims.sort.problem import Sort

MIN_BLOCK_ITEMS = 8192
MIN_ITEMS = 16384  # up to here, the block sort is faster


def declines(problem: Sort, policy: Counting, gpu: Gpu) -> str | None:
    if problem.rows > 1:
        return "it sorts one flat array"
    min_items = max(policy.min_items_per_key << 8 * problem.dtype.itemsize, MIN_ITEMS)
    return f"it needs more than {min_items} items to be the fastest" if problem.length <= min_items else None


def prepare(problem: Sort, policy: Counting, gpu: Gpu) -> Launch:
    residues = next_power_of_two(ceil_div(4 << 8 * problem.dtype.itemsize, gpu.shared_bytes - KIB))
    blocks = sym_min(gpu.multiprocessors, ceil_div(problem.length, MIN_BLOCK_ITEMS) * residues)
    run = entry_point(
        __file__,
        gpu,
        key_order(problem),
        problem.length,
        blocks,
        variants=Variants(),
        **key_parameters(problem),
        kResidues=residues,
    )
    launch = with_scratch(run)
    return problem.through_contiguous_rows(lambda rows: launch)
