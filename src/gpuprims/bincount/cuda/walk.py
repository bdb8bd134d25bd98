"""The Python half of walk.cuh."""

from gpuprims.bincount.case import Count
from gpuprims.bincount.policy import Walk
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import ceil_div
from gpuprims.runtime.cuda import pack

MAX_BLOCK_ITEMS = 2**31  # a block's counters have 32 bits
MAX_COPY_BITS = 5  # a copy for each lane


def pack_shape(case: Count, policy: Walk, gpu: Gpu, table_bytes: int) -> bytes:
    """`table_bytes` is the shared memory that one copy of a block's counters takes, or 0 if it keeps none."""
    row_bytes = case.items * (case.dtype.itemsize + (case.weight_dtype.itemsize if case.weight_dtype else 0))
    resident = gpu.multiprocessors * max(min(policy.blocks, gpu.shared_bytes // max(table_bytes, 1)), 1)
    worthwhile = row_bytes // max(policy.least_block_bytes, table_bytes)
    row_blocks = max(min(resident // case.outer, worthwhile), ceil_div(case.items, MAX_BLOCK_ITEMS), 1)
    # Copies spread a warp over the banks, but each must be cleared and summed.
    affordable = min(policy.table_bytes, row_bytes // row_blocks // 4) // max(table_bytes, 1)
    copy_bits = min(max(affordable.bit_length() - 1, 0), MAX_COPY_BITS)
    return pack(case.outer, case.items, case.bins, row_blocks, copy_bits, table_bytes << copy_bits)
