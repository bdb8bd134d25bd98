"""Launches columns.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.scan.case import Scan
from gpuprims.scan.cuda.tiles import MAX_THREAD_ITEMS, items_to_fill, prepare_tiles
from gpuprims.scan.policy import Columns

WARP_SIZE = 32


def declines(case: Scan, policy: Columns, gpu: Gpu) -> str | None:
    return None


def prepare(case: Scan, policy: Columns, gpu: Gpu) -> Launch:
    # An odd number of rows puts the groups of a warp in different banks.
    items = min(items_to_fill(case, policy.thread_bytes) + 1, MAX_THREAD_ITEMS - 1)
    strip = min(max(policy.strip_bytes // case.outputs[0].dtype.itemsize, 16), WARP_SIZE)
    return prepare_tiles(__file__, case, policy, gpu, items, case.inner if case.inner <= WARP_SIZE else strip)
