"""The Python half of queries.cuh."""

import torch

from gpuprims.runtime.architecture import WARP_SIZE
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor
from gpuprims.runtime.problem import ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import sym_max, sym_min
from gpuprims.select.from_sorted import padding_of
from gpuprims.select.problem import Selection
from gpuprims.sort.cuda.items import ITEMS_PER_THREAD
from gpuprims.vectoradd.copying import as_integers

MAX_THREADS = 512  # of a block that answers a query; its merge sort needs the registers
MAX_COUNT = 4096  # of the ranks that one block sorts
MAX_LENGTH = 2**31  # of a row, whose positions and counts have 32 bits
MAX_QUERIES = 8  # of a whole row, each of which reads it


def why_unfit(problem: Selection) -> str | None:
    if problem.length > MAX_LENGTH:
        return "it takes rows of up to 2^31 items"
    return "a sort serves so many ranks sooner" if problem.ranks and problem.queries > MAX_QUERIES else None


def capacity(count: int, threads: int) -> int:
    """The entries that a block sorts. Some room beyond the ranks saves a pass, and costs a longer sort."""
    roomy = sym_max(count + count // 2, sym_min(sym_max(threads // 2, WARP_SIZE), 128))
    return sym_min(roomy, sym_max(next_power_of_two(count), 128))


def threads_for(items: int, thread_items: int, count: int, max_threads: int = MAX_THREADS) -> int:
    """For a source of that many items."""
    wanted = sym_min(next_power_of_two(ceil_div(items, thread_items)), max_threads)
    return sym_max(wanted, sym_min(next_power_of_two(count) // 4, MAX_THREADS), WARP_SIZE)


def query_shape(problem: Selection, first: int, count: int, threads: int, pads_with_nan: bool = False) -> Struct:
    return Struct(
        rows=problem.rows,
        length=problem.length,
        row_stride=problem.row_stride,
        first=first,
        count=count,
        capacity=sym_min(capacity(count, threads), threads * ITEMS_PER_THREAD),
        offsets_are_wide=problem.offsets is not None and problem.offsets.dtype == torch.int64,
        indices_are_wide=problem.outputs[1].dtype == torch.int64,
        propagates_nan=problem.propagates_nan,
        padding=int(as_integers(padding_of(problem, pads_with_nan))) % 2**64,
        by_queries=divisor(problem.queries),
        by_inner=divisor(problem.inner),
    )
