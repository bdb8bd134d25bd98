"""Launches block_rows.cu."""

from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.cuda import entry_point, specialize_on
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.sort.cuda import items
from gpuprims.sort.policy import Block
from gpuprims.sort.problem import Sort

PREFETCH_BYTES = 4096 * KIB
MAX_STRIDED_ITEMS = 2**19  # each costs a whole sector, so beyond this, transposing copies are faster


def declines(problem: Sort, policy: Block, gpu: Gpu) -> str | None:
    max_length = items.threads_that_fit(problem, policy.threads, gpu) * items.ITEMS_PER_THREAD
    return f"it sorts rows of up to {max_length} items" if problem.length > max_length else None


def prepare(problem: Sort, policy: Block, gpu: Gpu) -> Launch:
    if items.is_strided(problem) and problem.keys.numel > MAX_STRIDED_ITEMS:
        return problem.through_contiguous_rows(lambda rows: prepare(rows, policy, gpu))
    rows_ahead = ceil_div(PREFETCH_BYTES, problem.length * problem.dtype.itemsize)
    return entry_point(
        __file__,
        gpu,
        items.key_order(problem),
        items.row_layout(problem),
        rows_ahead,
        items.has_wide_positions(problem),
        variants=specialize_on(kIsStrided=items.is_strided(problem)),
        **items.item_parameters(problem),
        Value=items.value_type(problem),
        kMaxThreads=items.threads_that_fit(problem, policy.threads, gpu),
    )
