"""Launches counting.cu."""

import functools

from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.sort.case import Sort
from gpuprims.sort.cuda.items import item_types, pack_order
from gpuprims.sort.policy import Counting

BLOCK_ITEMS = 8192  # at the least
FEWEST_ITEMS = 16384  # one block sorts fewer faster


def declines(case: Sort, policy: Counting, gpu: Gpu) -> str | None:
    if case.has_cargo or case.dtype.itemsize > 2 or case.rows > 1 or case.offset_count:
        return "it sorts one flat array of 8- or 16-bit keys, without cargo"
    fewest = max(policy.least_items << 8 * case.dtype.itemsize, FEWEST_ITEMS)
    return f"it needs more than {fewest} items to pay" if case.length <= fewest else None


def prepare(case: Sort, policy: Counting, gpu: Gpu) -> Launch:
    shares = next_power_of_two(ceil_div(4 << 8 * case.dtype.itemsize, gpu.shared_bytes - KIB))
    blocks = min(gpu.multiprocessors, ceil_div(case.length, BLOCK_ITEMS) * shares)
    run = entry_point(__file__, gpu, **item_types(case), kShares=shares)
    launch = with_scratch(functools.partial(run, pack_order(case), case.length, blocks))
    return case.through_contiguous_rows(lambda rows: launch)
