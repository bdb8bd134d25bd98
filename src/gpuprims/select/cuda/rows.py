"""Launches rows.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point, specialize_on
from gpuprims.runtime.problem import Launch
from gpuprims.select.cuda.queries import MAX_COUNT, MAX_THREADS, query_shape, threads_for, why_unfit
from gpuprims.select.policy import Rows
from gpuprims.select.problem import Selection
from gpuprims.sort.cuda.items import key_order, key_parameters

# A segment may be far longer than the mean, so short ones go to the sort, which balances them.
MIN_SEGMENT_LENGTH = 1024


def _mean_length(problem: Selection) -> int:
    return problem.length // problem.queries if problem.offsets else problem.length


def declines(problem: Selection, policy: Rows, gpu: Gpu) -> str | None:
    length = _mean_length(problem)
    if reason := why_unfit(problem):
        return reason
    if not problem.offsets and length < policy.min_length and problem.rows * problem.queries <= policy.max_short_rows:
        return None
    if length < (MIN_SEGMENT_LENGTH if problem.offsets else policy.min_length):
        return "the rows or segments are so short that a sort is faster"
    if problem.count > MAX_COUNT or 2 * problem.count > length:
        return f"it selects up to {MAX_COUNT} items, and at most half of a row"
    # A sample brackets the first ranks closely, but leaves a long list for one in the middle.
    fills_the_gpu = not problem.is_leading and 4 * problem.rows * problem.queries >= gpu.multiprocessors
    # One segment may be the whole row.
    limit = policy.max_cached_length if problem.offsets or fills_the_gpu else policy.max_length
    return "the rows are too long for one block each" if problem.length > limit else None


def prepare(problem: Selection, policy: Rows, gpu: Gpu, pads_with_nan: bool = False) -> Launch:
    threads = threads_for(
        _mean_length(problem), policy.thread_items, problem.count, min(policy.max_threads, MAX_THREADS)
    )
    return entry_point(
        __file__,
        gpu,
        key_order(problem),
        query_shape(problem, problem.first, problem.count, threads, pads_with_nan),
        threads,
        variants=specialize_on(),
        **key_parameters(problem),
        kMaxThreads=MAX_THREADS,
        kBlocksPerSm=2 if problem.dtype.itemsize <= 4 else 1,
    )
