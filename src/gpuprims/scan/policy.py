"""scan's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

from dataclasses import dataclass

from gpuprims.runtime.architecture import MIB
from gpuprims.runtime.registry import of_kind, register
from gpuprims.scan.case import Scan
from gpuprims.scan.pointwise_case import Pointwise


@dataclass(frozen=True, kw_only=True)
class Tiles:
    threads: int = 256
    blocks: int = 6  # that a multiprocessor should hold
    heavy_blocks: int = 4  # the same where the kernel needs more registers
    thread_bytes: int = 128  # of input
    most_thread_bytes: int = 384  # of shared memory
    radix: int  # of the tree between tiles
    prefetch_bytes: int = 12 * MIB  # of traffic between a tile and the one it prefetches, with reads counted twice
    prefetch_columns: int = 128  # wider rows are not prefetched


@dataclass(frozen=True, kw_only=True)
class Rows(Tiles):
    small_thread_bytes: int = 64  # for inputs whose tiles then fit one level of the tree


@dataclass(frozen=True, kw_only=True)
class Columns(Tiles):
    strip_bytes: int = 128
    uneven_bytes: int = 256  # shorter rows are one strip when they are no multiple of 16 bytes
    fan_in: int = 4  # the most nodes of the tree that a thread reads at once
    reach: int = 32  # nodes of the tree that a block reads at once


@dataclass(frozen=True)
class Lines:
    threads: int
    registers: int  # that a thread fills with loads before it uses any
    busy_threads: int  # for each multiprocessor; lines beyond these widen the accesses
    least_bytes: int  # across all lines, for each multiprocessor
    least_row_bytes: int
    short_length: int  # lines this short are walked however few they are


@dataclass(frozen=True)
class Boxes:
    warps: int
    items: int
    columns: int  # the most that one box spans
    chunks: int  # boxes to a program, where a line takes several programs
    light_chunks: int  # the same for integers and float64, whose second reads would otherwise miss the cache
    bytes_per_word: int  # of input for each word of the tree, at least; this bounds the scratch
    fan_in: int  # words of the tree that a program reads at once
    least_radix: int
    least_chains: int  # for each multiprocessor; with this many, one program walks a whole chain


@dataclass(frozen=True)
class Flat:
    threads: int
    thread_bytes: int  # of each operand


_scans, _is_pointwise = of_kind(Scan), of_kind(Pointwise)


def _is_monotone(case: object) -> bool:
    return isinstance(case, Scan) and case.operator == "logsumexp" and case.outputs[0].dtype.itemsize == 4


register("scan.cuda.rows", Rows(radix=128, blocks=5), _is_monotone)  # six blocks spill; measured on an H200
register("scan.cuda.rows", Rows(radix=128), _scans)
register(
    "scan.cuda.lines",
    Lines(
        threads=128,
        registers=32,
        busy_threads=4096,
        least_bytes=1200,
        least_row_bytes=128,
        short_length=32,
    ),
    _scans,
)
register("scan.cuda.columns", Columns(radix=8), _scans)
register("scan.cuda.pointwise", Flat(threads=256, thread_bytes=32), _is_pointwise)
register(
    "scan.triton.boxes",
    Boxes(
        warps=2,
        items=1024,
        columns=32,
        chunks=4,
        light_chunks=2,
        bytes_per_word=1024,
        fan_in=64,
        least_radix=8,
        least_chains=3,
    ),
    _scans,
    interpreter=Boxes(
        warps=1,
        items=32,
        columns=4,
        chunks=2,
        light_chunks=2,
        bytes_per_word=0,
        fan_in=8,
        least_radix=2,
        least_chains=3,
    ),
)
register("scan.triton.pointwise", Flat(threads=128, thread_bytes=32), _is_pointwise, interpreter=Flat(32, 8))
