"""scan's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

from dataclasses import dataclass, replace
from typing import Any

from gpuprims.runtime.architecture import INTERPRETER, MIB
from gpuprims.runtime.dispatch.registry import PolicyTable, of_kind, register
from gpuprims.scan.associative import MAX_KERNEL_SCALARS, TupleScan
from gpuprims.scan.operators import AFFINE, MONOTONE_LOGSUMEXP, PROD
from gpuprims.scan.pointwise import Pointwise
from gpuprims.scan.problem import Recurrence, Scan
from gpuprims.scan.slope_gradient import SlopeGradient


@dataclass(frozen=True, kw_only=True)
class Tiles:
    threads: int = 256
    blocks_per_sm: int = 6
    heavy_blocks_per_sm: int = 4  # for operators that need more registers
    thread_bytes: int = 128  # of input
    max_thread_bytes: int = 384  # of shared memory
    radix: int  # of the look-back tree
    prefetch_bytes: int = 12 * MIB  # of traffic between a tile and the one it prefetches, with reads counted twice
    prefetch_columns: int = 128  # wider rows are not prefetched


@dataclass(frozen=True, kw_only=True)
class Rows(Tiles):
    small_thread_bytes: int = 64  # for inputs whose tiles then fit one level of the look-back tree


@dataclass(frozen=True, kw_only=True)
class Columns(Tiles):
    strip_bytes: int = 128  # the width of a tile
    uneven_bytes: int = 256  # shorter rows are one strip when they are no multiple of 16 bytes
    fan_in: int = 4  # the most nodes of the look-back tree that a thread reads at once
    block_fan_in: int = 32  # the nodes that a block reads at once


@dataclass(frozen=True, kw_only=True)
class Lines:
    threads: int
    registers: int  # that a thread fills with loads before it uses any
    threads_per_sm: int  # with more lines than this, each thread takes several and its accesses widen
    min_bytes_per_sm: int  # of one item from every line
    min_row_bytes: int
    short_length: int  # the kernel takes lines this short however few they are


@dataclass(frozen=True, kw_only=True)
class Boxes:
    warps: int
    items: int  # of a box
    runs: int  # that a box is cut into: one for each item, or for each thread of a single warp
    columns: int = 32  # the most that one box spans
    boxes_per_program: int  # where several programs divide a chain; a single one may stay in registers
    light_boxes_per_program: int = 2  # the same for integers and float64, whose second reads would miss the cache
    bytes_per_word: int = 1024  # the least input for each word of the look-back tree, which bounds the scratch
    fan_in: int  # states of the look-back tree that a program reads at once; at least its threads
    min_radix: int = 8
    min_chains_per_sm: int = 3  # with this many, one program scans a whole chain
    prefetch_bytes: int = 0  # between a box that stays in registers and the one that it prefetches
    max_registers: int | None = None  # of a thread


@dataclass(frozen=True, kw_only=True)
class Flat:
    threads: int
    thread_bytes: int  # of each operand


CUDA_MONOTONE_ROWS = PolicyTable(Rows(radix=128, blocks_per_sm=5))  # six blocks spill; measured on an H200
CUDA_ROWS = PolicyTable(Rows(radix=128))
CUDA_LINES = PolicyTable(
    Lines(threads=128, registers=32, threads_per_sm=4096, min_bytes_per_sm=1200, min_row_bytes=128, short_length=32)
)
CUDA_COLUMNS = PolicyTable(Columns(radix=8))
# For items of over 16 bytes. These are derived from their shared memory and registers, and have not been tuned.
CUDA_WIDE_ROWS = PolicyTable(Rows(radix=64, threads=64))
CUDA_WIDE_COLUMNS = PolicyTable(Columns(radix=8, heavy_blocks_per_sm=2))
CUDA_POINTWISE = PolicyTable(Flat(threads=256, thread_bytes=32))
_INTERPRETED_BOXES = Boxes(
    warps=1, items=32, runs=32, columns=4, boxes_per_program=2, bytes_per_word=0, fan_in=4, min_radix=2
)
_HELD_BOXES = Boxes(warps=8, items=4096, runs=4096, boxes_per_program=1, light_boxes_per_program=1, fan_in=256)
TRITON_SMALL_ROWS = PolicyTable(_HELD_BOXES, interpreter=replace(_INTERPRETED_BOXES, boxes_per_program=1))
TRITON_HELD_ROWS = PolicyTable(
    replace(_HELD_BOXES, warps=4, fan_in=128, prefetch_bytes=4 * MIB, max_registers=128),
    interpreter=TRITON_SMALL_ROWS[INTERPRETER.key],
)
TRITON_ROWS = PolicyTable(
    Boxes(warps=4, items=2048, runs=2048, boxes_per_program=4, fan_in=128), interpreter=_INTERPRETED_BOXES
)
TRITON_BOXES = PolicyTable(
    Boxes(warps=2, items=1024, runs=1024, boxes_per_program=4, fan_in=64), interpreter=_INTERPRETED_BOXES
)
# With more warps, Triton would copy every run to each of them to pass the totals on.
TRITON_SHORT_RUNS = PolicyTable(
    Boxes(warps=1, items=256, runs=32, boxes_per_program=16, light_boxes_per_program=8, fan_in=32),
    interpreter=replace(_INTERPRETED_BOXES, runs=16),
)
TRITON_LONG_RUNS = PolicyTable(
    Boxes(warps=1, items=512, runs=32, boxes_per_program=8, light_boxes_per_program=4, fan_in=32),
    interpreter=replace(_INTERPRETED_BOXES, runs=16),
)
TRITON_POINTWISE = PolicyTable(Flat(threads=128, thread_bytes=32), interpreter=Flat(threads=32, thread_bytes=8))

_is_pointwise, _is_slope_gradient = of_kind(Pointwise), of_kind(SlopeGradient)


def _is_scan(problem: Any) -> bool:
    if isinstance(problem, TupleScan):
        return len(problem.program.dtypes) <= MAX_KERNEL_SCALARS
    return isinstance(problem, Scan)


def _is_monotone_logsumexp(problem: Any) -> bool:
    return _is_scan(problem) and problem.operator is MONOTONE_LOGSUMEXP


def _has_wide_items(problem: Any) -> bool:
    return _is_scan(problem) and problem.item_bytes > 16


def _has_narrow_items(problem: Any) -> bool:
    return _is_scan(problem) and not _has_wide_items(problem)


def _is_plain_sum(problem: Any) -> bool:
    """Vector loads gain it more than serial runs do."""
    return _is_scan(problem) and not (problem.has_pair_state or problem.offsets)


def _holds_boxes(problem: Any) -> bool:
    """Wider results take too many registers, and narrower ones gain nothing."""
    is_plain_product = _is_scan(problem) and problem.operator is PROD and not problem.offsets
    is_plain = is_plain_product or (_is_plain_sum(problem) and problem.operator.commutes)
    return is_plain and problem.outputs[0].dtype.itemsize == 4


def _is_ragged_recurrence(problem: Any) -> bool:
    """With runs, Triton would take over a minute to compile it."""
    return isinstance(problem, Recurrence) and problem.offsets is not None


def _takes_short_runs(problem: Scan) -> bool:
    """Along rows, long runs make the loads too strided. A real recurrence would take three times as long to compile."""
    return problem.inner == 1 or problem.operator is AFFINE


def _has_long_rows(problem: Scan) -> bool:
    return problem.inner == 1 and problem.length > 16


def _fits_registers(problem: Scan) -> bool:
    """Without vector loads a held box spills, which only a sum of one row repays."""
    if problem.inner > 1 or problem.length <= _HELD_BOXES.items:
        return False
    has_vectors = not (problem.reverse or problem.exclusive) and problem.length % 16 == 0
    return has_vectors or (problem.outer == 1 and problem.operator is not PROD)


register("scan.cuda.rows", CUDA_MONOTONE_ROWS, _is_monotone_logsumexp)
register("scan.cuda.rows", CUDA_WIDE_ROWS, _has_wide_items)
register(
    "scan.cuda.rows", CUDA_ROWS, lambda problem: _has_narrow_items(problem) and not _is_monotone_logsumexp(problem)
)
register("scan.cuda.lines", CUDA_LINES, _is_scan)
register("scan.cuda.columns", CUDA_WIDE_COLUMNS, _has_wide_items)
register("scan.cuda.columns", CUDA_COLUMNS, _has_narrow_items)
register("scan.cuda.pointwise", CUDA_POINTWISE, _is_pointwise)
register("scan.cuda.slope_gradient", CUDA_POINTWISE, _is_slope_gradient)
register(
    "scan.triton.boxes",
    TRITON_SMALL_ROWS,
    _is_plain_sum,
    lambda problem: _has_long_rows(problem) and problem.input_rows <= 2**20,
)
register("scan.triton.boxes", TRITON_HELD_ROWS, _holds_boxes, when=_fits_registers)
register("scan.triton.boxes", TRITON_ROWS, _is_plain_sum, when=_has_long_rows)
register("scan.triton.boxes", TRITON_BOXES, _is_plain_sum, when=lambda problem: problem.inner > 4)
register("scan.triton.boxes", TRITON_BOXES, _is_ragged_recurrence)
register("scan.triton.boxes", TRITON_SHORT_RUNS, _is_scan, when=_takes_short_runs)
register("scan.triton.boxes", TRITON_LONG_RUNS, _is_scan)
register("scan.triton.pointwise", TRITON_POINTWISE, _is_pointwise)
register("scan.triton.slope_gradient", TRITON_POINTWISE, _is_slope_gradient)
