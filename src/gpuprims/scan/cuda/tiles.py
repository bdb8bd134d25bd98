"""The Python half of tiles.cuh."""

import functools

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two, previous_power_of_two
from gpuprims.runtime.cuda import VECTOR_BYTES, WARP_SIZE, pack, with_scratch
from gpuprims.scan.case import Scan
from gpuprims.scan.cuda.job import item_sizes, prepare_job
from gpuprims.scan.policy import Tiles

MAX_THREAD_ITEMS = 64  # a thread's heads are the bits of one word


def stages_slopes(case: Scan) -> bool:
    return case.slope_strides[1] != 0


def staged_bytes(case: Scan) -> int:
    """The shared memory that one item takes. An output as wide as the input replaces it."""
    read, written, *others = item_sizes(case)
    return read + written * (written != read) + sum(others) * (case.slopes is None or stages_slopes(case))


def thread_items(case: Scan, policy: Tiles, gpu: Gpu, input_bytes: int) -> int:
    """The power of two that holds `input_bytes` of input, or the largest that fits shared memory."""
    most_bytes = min(policy.most_thread_bytes, gpu.shared_bytes // 2 // policy.threads)
    fitting = previous_power_of_two(most_bytes // staged_bytes(case))
    return min(input_bytes // case.item_dtype.itemsize, fitting, MAX_THREAD_ITEMS)


def prepare_tiles(
    module_file: str, case: Scan, policy: Tiles, gpu: Gpu, items: int, columns: int, fan_in: int, is_heavy: bool
) -> Launch:
    """Each thread takes `items` rows of one column, and each tile `columns` columns; see tree.cuh for `fan_in`."""
    lanes = next_power_of_two(columns)
    groups = policy.threads // lanes
    tile_items = groups * items * columns
    # With one level, a tile waits for no parent.
    widest = groups * fan_in
    radix = widest if ceil_div(case.outer * case.length, groups * items) <= widest else min(widest, policy.radix)
    read = case.item_dtype.itemsize + (case.slopes.dtype.itemsize if case.slopes else 0)
    band_traffic = groups * items * case.inner * (read + sum(item_sizes(case)))
    has_even_strips = case.inner <= policy.prefetch_columns and case.inner * read % VECTOR_BYTES == 0
    tiling = pack(
        lanes.bit_length() - 1,
        columns,
        radix.bit_length() - 1,
        policy.prefetch_bytes // band_traffic if columns == case.inner or has_even_strips else 0,
        sum(1 << item for item in range(0, items, case.length)),
    )
    fitting = gpu.shared_bytes // (tile_items * staged_bytes(case))
    run = prepare_job(
        module_file,
        case,
        gpu,
        kThreads=policy.threads,
        kItems=items,
        kBlocks=min(policy.heavy_blocks if is_heavy else policy.blocks, fitting),
        kSpan=max(lanes, WARP_SIZE),
        kFanIn=fan_in,
        kStagesSlopes=stages_slopes(case),
    )
    return with_scratch(functools.partial(run, tiling))
