"""Launches merge_path.cu."""

import functools
import math
from typing import NamedTuple

from gpuprims.runtime.architecture import SECTOR_BYTES, VECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import BOTH, entry_point, specialize, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import pin, sym_max, sym_min
from gpuprims.segment_reduce.cuda.params import (
    bytes_of_state,
    config_parameters,
    config_variant,
    max_width,
    outer_struct,
    shape_struct,
    vector_width,
)
from gpuprims.segment_reduce.policy import MergePath
from gpuprims.segment_reduce.problem import WIDE_ROW_BYTES, Reduction, Softmax, reduction_of

MAX_STEPS = 31  # a thread's steps are the bits of one word
MIN_TILE_STEPS = 60  # with fewer, a tile's two partial results would be much of its traffic
MAX_FIX_UP_LANES = 16


def declines(problem: Reduction | Softmax, policy: MergePath, gpu: Gpu) -> str | None:
    return "it takes narrow rows" if reduction_of(problem).has_wide_rows else None


class RowClass(NamedTuple):
    """What a variant needs to know about the width of the rows."""

    width: int  # of a vector
    steps: int
    lanes_divide_warp: bool
    is_one_lane: bool
    stages_states: bool


class ItemBytes(NamedTuple):
    input: int
    state: int
    output: int


def _classify(width: int, vectors: int, sizes: ItemBytes, policy: MergePath) -> RowClass:
    # Threads that wrote their own results would write partial sectors, so their states go through shared memory.
    stages = pin(vectors * width * sizes.output % SECTOR_BYTES != 0)
    # An odd number puts the threads of a warp in different banks.
    steps = min(policy.thread_bytes // (width * max(sizes.input, stages * sizes.state)) | 1, MAX_STEPS)
    return RowClass(width, steps, pin(WARP_SIZE % vectors == 0), pin(vectors == 1), stages)


@functools.cache
def _row_classes(widest: int, sizes: ItemBytes, policy: MergePath) -> list[RowClass]:
    widths = [(columns, math.gcd(columns, widest)) for columns in range(1, WIDE_ROW_BYTES // sizes.input)]
    return list(dict.fromkeys(_classify(width, columns // width, sizes, policy) for columns, width in widths))


def prepare(problem: Reduction, policy: MergePath, gpu: Gpu) -> Launch:
    def item_bytes(is_long: bool) -> ItemBytes:
        return ItemBytes(problem.dtype.itemsize, bytes_of_state(problem, is_long), problem.outputs[0].dtype.itemsize)

    def variant(rows: RowClass, has_outer: bool, is_long: bool) -> dict[str, Parameter]:
        is_light = rows.width * bytes_of_state(problem, is_long) <= VECTOR_BYTES
        return {
            **config_variant(problem, rows.width, is_long),
            "kHasOuter": has_outer,
            "kSteps": rows.steps,
            "kLanesDivideWarp": rows.lanes_divide_warp,
            "kIsOneLane": rows.is_one_lane,
            "kStagesStates": rows.stages_states,
            "kBlocksPerSm": policy.blocks_per_sm if is_light else policy.blocks_per_sm * 2 // 3,
        }

    # A state of one part holds no index. For the others 2^31 rows are rare, so they take one of two variants.
    holds_index = problem.operator.state_parts > 1
    one_column, any_columns = (_classify(1, count, item_bytes(True), policy) for count in (1, 3))
    row_classes = _row_classes(max_width(problem), item_bytes(False), policy)
    classes = [(rows, has_outer, False) for rows in row_classes for has_outer in BOTH]
    classes += [(rows, True, True) for rows in (one_column, any_columns) if holds_index]

    is_long = bool(holds_index and problem.outer * problem.length >= 2**31 - 1)
    width = 1 if is_long else pin(vector_width(problem))
    lanes = sym_min(problem.inner // width, WIDE_ROW_BYTES)  # it is prepared for rows that it declines too
    rows = _classify(width, lanes, item_bytes(is_long), policy)
    rows = any_columns if is_long and not rows.is_one_lane else rows
    size_class = (rows, is_long or problem.outer > 1, is_long)

    path = problem.outer * (problem.length + problem.segments.count + 1) - 1
    groups = policy.threads // lanes
    if path > groups * rows.steps:  # a single tile stays whole, since it needs only one launch
        wanted = sym_max(path // (policy.min_tiles * gpu.multiprocessors), MIN_TILE_STEPS)
        groups = sym_min(sym_max(ceil_div(wanted, rows.steps), groups // 8), groups)
    fix_up_lanes = sym_min(next_power_of_two(lanes), MAX_FIX_UP_LANES)
    run = entry_point(
        __file__,
        gpu,
        shape_struct(problem),
        outer_struct(problem),
        Struct(4, lanes=lanes, groups=groups, fix_up_lane_bits=fix_up_lanes.bit_length() - 1),
        variants=specialize(variant, size_class, classes),
        **config_parameters(problem),
        kThreads=policy.threads,
    )
    launch = with_scratch(run)
    return problem.by_offsets(lambda data, offsets, order, gather, weights, *others: launch(data, offsets, *others))
