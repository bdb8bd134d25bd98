"""Launches rows.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import VECTOR_BYTES
from gpuprims.scan.case import Scan
from gpuprims.scan.cuda.job import item_sizes
from gpuprims.scan.cuda.tiles import items_to_fill, prepare_tiles
from gpuprims.scan.policy import Rows


def declines(case: Scan, policy: Rows, gpu: Gpu) -> str | None:
    return "the scanned dimension is not the innermost" if case.inner > 1 else None


def prepare(case: Scan, policy: Rows, gpu: Gpu) -> Launch:
    items = items_to_fill(case, policy.small_thread_bytes)
    if case.outer * case.length > policy.threads**2 * items:
        items = items_to_fill(case, policy.thread_bytes)
    items = max(items, VECTOR_BYTES // min(item_sizes(case)))
    return prepare_tiles(__file__, case, policy, gpu, items, columns=1, kFastPath=policy.fast, kStreams=policy.streams)
