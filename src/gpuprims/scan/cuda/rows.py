"""Launches rows.cu."""

from gpuprims.runtime.architecture import VECTOR_BYTES, Gpu
from gpuprims.runtime.problem import Launch
from gpuprims.scan.cuda.params import item_sizes
from gpuprims.scan.cuda.tiles import prepare_tiles, thread_items
from gpuprims.scan.policy import Rows
from gpuprims.scan.problem import Scan


def declines(problem: Scan, policy: Rows, gpu: Gpu) -> str | None:
    return "the scanned dimension is not the innermost" if problem.inner > 1 else None


def prepare(problem: Scan, policy: Rows, gpu: Gpu) -> Launch:
    items = thread_items(problem, policy, gpu, policy.small_thread_bytes)
    if problem.outer * problem.length > policy.threads**2 * items:
        items = thread_items(problem, policy, gpu, policy.thread_bytes)
    items = max(items, VECTOR_BYTES // min(item_sizes(problem)))
    is_heavy = problem.has_pair_state and problem.outputs[-1].dtype.itemsize == 8
    return prepare_tiles(__file__, problem, policy, gpu, items, columns=1, fan_in=1, is_heavy=is_heavy)
