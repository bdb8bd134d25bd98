"""The Python half of tiles.cuh."""

import functools

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.cuda import pack, with_scratch
from gpuprims.scan.case import Scan
from gpuprims.scan.cuda.job import item_sizes, prepare_job
from gpuprims.scan.policy import Tiles

MAX_THREAD_ITEMS = 64  # a thread's heads are the bits of one word


def items_to_fill(case: Scan, thread_bytes: int) -> int:
    """The power of two whose items take nearest to `thread_bytes` of shared memory."""
    sizes = item_sizes(case)
    staged = sum(sizes) - (sizes[0] if sizes[0] == sizes[1] else 0)
    return min(next_power_of_two(thread_bytes * 3 // 4 // staged), MAX_THREAD_ITEMS)


def prepare_tiles(
    module_file: str, case: Scan, policy: Tiles, gpu: Gpu, items: int, columns: int, **extra: int
) -> Launch:
    """Each thread takes `items` rows of one column, and each tile `columns` columns."""
    lanes = next_power_of_two(columns)
    groups = policy.threads // lanes
    tiles = ceil_div(case.outer * case.length, groups * items)
    # With one level, a tile waits for no parent.
    radix = groups if tiles <= groups else min(groups, policy.radix)
    tile_traffic = groups * items * columns * sum(item_sizes(case))
    tiling = pack(
        lanes.bit_length() - 1,
        columns,
        radix.bit_length() - 1,
        policy.prefetch_bytes // tile_traffic,
        policy.pause,
        sum(1 << item for item in range(0, items, case.length)),
    )
    blocks = policy.blocks if case.operator == "sum" else policy.blocks * 2 // 3
    run = prepare_job(module_file, case, gpu, kThreads=policy.threads, kItems=items, kBlocks=blocks, **extra)
    return with_scratch(functools.partial(run, tiling))
