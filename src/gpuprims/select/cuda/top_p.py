"""Launches top_p.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point, with_scratch
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.symbolic import sym_max, sym_min
from gpuprims.select.cuda.queries import MAX_LENGTH, threads_for
from gpuprims.select.policy import SlicedRows
from gpuprims.select.problem import TopP
from gpuprims.sort.cuda.items import UNSIGNED, key_order


def declines(problem: TopP, policy: SlicedRows, gpu: Gpu) -> str | None:
    if problem.length < policy.min_length:
        return "the rows are so short that a sort is faster"
    return "it takes rows of up to 2^31 items" if problem.length > MAX_LENGTH else None


def prepare(problem: TopP, policy: SlicedRows, gpu: Gpu) -> Launch:
    slices = 1
    if problem.length >= policy.min_slices_length:
        slices = sym_max(
            sym_min(gpu.multiprocessors // sym_max(problem.rows, 1), problem.length // policy.min_slice), 1
        )
    shape = Struct(
        rows=problem.rows,
        length=problem.length,
        row_stride=problem.row_stride,
        slices=slices,
        by_inner=divisor(problem.inner),
    )
    run = entry_point(
        __file__,
        gpu,
        key_order(problem),
        shape,
        threads_for(problem.length, policy.thread_items, 1, policy.max_threads),
        Bits=UNSIGNED[problem.dtype.itemsize],
        Value=problem.dtype,
        kMaxThreads=policy.max_threads,
    )
    return with_scratch(run)
