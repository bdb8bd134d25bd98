"""The Python half of tiles.cuh."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpuprims.runtime.architecture import VECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import specialize, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two, previous_power_of_two
from gpuprims.runtime.symbolic import opaque, pin
from gpuprims.scan.cuda.params import item_sizes, operator_variant, scan_entry_point, slope_classes
from gpuprims.scan.policy import Tiles
from gpuprims.scan.problem import Scan

MAX_THREAD_ITEMS = 64  # a thread's head flags are the bits of one word


class TileShape(NamedTuple):
    items: int  # rows of one column, for each thread
    max_columns: int = 1  # of the tiles that share this shape
    fan_in: int = 1  # see lookback.cuh


def _staged_bytes(problem: Scan, slopes_vary: bool) -> int:
    """The shared memory that one item takes. An output as wide as the input replaces it."""
    read, written, *others = item_sizes(problem)
    return read + written * (written != read) + sum(others) * (problem.slopes is None or slopes_vary)


def thread_items(problem: Scan, slopes_vary: bool, policy: Tiles, gpu: Gpu, input_bytes: int) -> int:
    """The power of two that holds `input_bytes` of input, or the largest that fits shared memory."""
    max_bytes = min(policy.max_thread_bytes, gpu.shared_bytes // 2 // policy.threads)
    fitting = previous_power_of_two(max_bytes // _staged_bytes(problem, slopes_vary))
    return max(min(previous_power_of_two(input_bytes // problem.item_bytes), fitting, MAX_THREAD_ITEMS), 1)


@opaque
def _line_heads(items: int, length: int) -> int:
    return 1 if length >= items else sum(1 << item for item in range(0, items, length))


def prepare_tiles(
    module_file: str,
    problem: Scan,
    policy: Tiles,
    gpu: Gpu,
    columns: int,
    shape_of: Callable[[bool, Any], TileShape],
    size_class: Any,
    classes: Sequence[Any],
    is_heavy: bool,
) -> Launch:
    """Each tile takes `columns` columns, and has the shape `shape_of(slopes_vary, size_class)`.

    Lines of 2^31 items are rare, so they all take the first of `classes`.
    """

    def variant(slopes_vary: bool, size_class: Any, is_long: bool) -> dict[str, Parameter]:
        items, max_columns, fan_in = shape_of(slopes_vary, size_class)
        lanes = next_power_of_two(max_columns)
        tile_bytes = policy.threads // lanes * items * max_columns * _staged_bytes(problem, slopes_vary)
        blocks = policy.heavy_blocks_per_sm if is_heavy else policy.blocks_per_sm
        return {
            **operator_variant(problem, slopes_vary, is_long),
            "kItems": items,
            "kBlocks": max(min(blocks, gpu.shared_bytes // tile_bytes), 1),
            "kSpan": max(lanes, WARP_SIZE),
            "kFanIn": fan_in,
            "kStagesSlopes": slopes_vary,
        }

    chosen = pin(
        (problem.slopes_vary, classes[0], True) if problem.is_long else (problem.slopes_vary, size_class, False)
    )
    pairs = [*((each, False) for each in classes), (classes[0], True)]
    every = [(slopes_vary, *pair) for slopes_vary, pair in itertools.product(slope_classes(problem), pairs)]
    (items, _, fan_in), lanes = shape_of(*chosen[:2]), next_power_of_two(columns)
    groups = policy.threads // lanes
    # A look-back tree of one level spares each tile the wait for a parent.
    widest = groups * fan_in
    radix = widest if ceil_div(problem.outer * problem.length, groups * items) <= widest else min(widest, policy.radix)
    read = problem.item_bytes + (problem.slopes.dtype.itemsize if problem.slopes else 0)
    # The bytes moved for the rows of one tile, across all strips.
    traffic = groups * items * (read + sum(item_sizes(problem))) * problem.inner
    prefetches = columns == problem.inner or (
        problem.inner <= policy.prefetch_columns and problem.inner * read % VECTOR_BYTES == 0
    )
    tiling = Struct(
        lane_bits=lanes.bit_length() - 1,
        strip_columns=columns,
        radix_bits=radix.bit_length() - 1,
        tiles_ahead=policy.prefetch_bytes // traffic if prefetches else 0,
        line_heads=_line_heads(items, problem.length),
    )
    variants = specialize(variant, chosen, every)
    constants = {"kHasInitial": problem.initial is not None, "kThreads": policy.threads}
    return with_scratch(scan_entry_point(module_file, problem, gpu, tiling, variants=variants, **constants))
