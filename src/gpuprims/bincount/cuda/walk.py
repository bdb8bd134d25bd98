"""The Python half of walk.cuh."""

from gpuprims.bincount.case import MOST_BLOCK_ITEMS, Count
from gpuprims.runtime.case import ceil_div
from gpuprims.runtime.cuda import pack


def blocks_per_row(case: Count, blocks: int, least_block_bytes: int) -> int:
    """Of `blocks` for all the rows."""
    worthwhile = case.items * case.item_bytes // least_block_bytes
    return max(min(blocks // case.outer, worthwhile), ceil_div(case.items, MOST_BLOCK_ITEMS), 1)


def pack_shape(case: Count, row_blocks: int) -> bytes:
    return pack(case.outer, case.items, case.bins, row_blocks)
