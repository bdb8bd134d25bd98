"""Launches top_p.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point
from gpuprims.runtime.problem import Launch
from gpuprims.select.cuda.queries import MAX_LENGTH, threads_for
from gpuprims.select.policy import Rows
from gpuprims.select.problem import TopP
from gpuprims.sort.cuda.items import UNSIGNED, key_order

ROWS_PER_SM_TO_FILL = 1 / 4  # with fewer, the sort of a very long row is faster than one block


def declines(problem: TopP, policy: Rows, gpu: Gpu) -> str | None:
    is_busy = problem.rows >= ROWS_PER_SM_TO_FILL * gpu.multiprocessors
    limit = min(policy.max_cached_length if is_busy else policy.max_length, MAX_LENGTH)
    if problem.length < policy.min_length:
        return "the rows are so short that a sort is faster"
    return "the rows are too long for one block each" if problem.length > limit else None


def prepare(problem: TopP, policy: Rows, gpu: Gpu) -> Launch:
    return entry_point(
        __file__,
        gpu,
        key_order(problem),
        Struct(
            rows=problem.rows, length=problem.length, row_stride=problem.row_stride, by_inner=divisor(problem.inner)
        ),
        threads_for(problem.length, policy.thread_items, 1, policy.max_threads),
        Bits=UNSIGNED[problem.dtype.itemsize],
        Value=problem.dtype,
        kMaxThreads=policy.max_threads,
    )
