"""Launches short_rows.cu."""

import itertools

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.cuda import BOTH, entry_point, specialize
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.symbolic import sym_max
from gpuprims.sort.cuda import items
from gpuprims.sort.policy import Block
from gpuprims.sort.problem import Sort


def declines(problem: Sort, policy: Block, gpu: Gpu) -> str | None:
    return f"it sorts rows of up to {items.ITEMS_PER_WARP} items" if problem.length > items.ITEMS_PER_WARP else None


def prepare(problem: Sort, policy: Block, gpu: Gpu) -> Launch:
    def variant(widths: items.Widths, is_strided: bool) -> dict[str, Parameter]:
        return {"Index": widths.index_type, "kIsStrided": is_strided}

    widths = items.Widths.of(sym_max(problem.keys.span, problem.keys.numel), problem.length)
    return entry_point(
        __file__,
        gpu,
        items.key_order(problem),
        items.row_layout(problem),
        items.has_wide_positions(problem),
        variants=specialize(variant, (widths, items.is_strided(problem)), itertools.product(items.ALL_WIDTHS, BOTH)),
        **items.item_parameters(problem),
        Value=items.value_type(problem),
        kThreads=policy.threads,
        kBlocksPerSm=policy.blocks_per_sm,
    )
