"""Decides how many blocks read each row, for rows.cuh."""

import functools

from gpuprims.bincount.problem import MAX_BLOCK_ITEMS, Count, Histogram
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.symbolic import sym_max, sym_min


def blocks_per_row(problem: Count, blocks: int, min_block_bytes: int) -> int:
    """`blocks` is how many all the rows may have together."""
    worthwhile = problem.items * problem.item_bytes // min_block_bytes
    return sym_max(sym_min(blocks // problem.outer, worthwhile), ceil_div(problem.items, MAX_BLOCK_ITEMS), 1)


def row_shape(problem: Count, row_blocks: int) -> Struct:
    return Struct(rows=problem.outer, items=problem.items, bins=problem.bins, row_blocks=row_blocks)


def edge_type(problem: Count) -> Parameter:
    """The parameter of binning.cuh."""
    return problem.edge_dtype if isinstance(problem, Histogram) else "void"


def with_edges(problem: Count, run: Launch) -> Launch:
    """`run` takes the edges, or None, and then a Count's tensors."""
    if isinstance(problem, Histogram):
        return lambda input, weights, edges, out: run(edges, input, weights, out)
    return functools.partial(run, None)
