"""Launches rows.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import VECTOR_BYTES
from gpuprims.scan.case import Scan
from gpuprims.scan.cuda.job import item_sizes
from gpuprims.scan.cuda.tiles import prepare_tiles, thread_items
from gpuprims.scan.policy import Rows


def declines(case: Scan, policy: Rows, gpu: Gpu) -> str | None:
    return "the scanned dimension is not the innermost" if case.inner > 1 else None


def prepare(case: Scan, policy: Rows, gpu: Gpu) -> Launch:
    items = thread_items(case, policy, gpu, policy.small_thread_bytes)
    if case.outer * case.length > policy.threads**2 * items:
        items = thread_items(case, policy, gpu, policy.thread_bytes)
    items = max(items, VECTOR_BYTES // min(item_sizes(case)))
    is_heavy = case.has_pair_state and case.outputs[-1].dtype.itemsize == 8
    return prepare_tiles(__file__, case, policy, gpu, items, columns=1, fan_in=1, is_heavy=is_heavy)
