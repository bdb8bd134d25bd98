"""scan's kernels in the order that they are tried. Values are measured on an H100 unless they say otherwise."""

from dataclasses import dataclass

from gpuprims.runtime.registry import register

MIB = 2**20


@dataclass(frozen=True, kw_only=True)
class Tiles:
    threads: int = 256
    blocks: int = 6  # of a sum that a multiprocessor should hold; other operators need more registers
    thread_bytes: int = 128  # of shared memory
    radix: int = 32  # of the tree between tiles
    prefetch_bytes: int = 8 * MIB  # how much traffic ahead of its own tile a block asks the L2 cache for input
    pause: int = 40


@dataclass(frozen=True, kw_only=True)
class Rows(Tiles):
    small_thread_bytes: int = 64  # for inputs whose tiles then fit one level of the tree
    fast: bool = True
    streams: bool = False


@dataclass(frozen=True, kw_only=True)
class Columns(Tiles):
    strip_bytes: int = 128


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
    fan_in: int  # words of the tree that a program reads at once
    least_radix: int
    least_chains: int  # for each multiprocessor; with this many, one program walks a whole chain


# Derived: these have no bulk prefetch, and sm_89's shared memory holds two tiles.
_SM_80 = {"prefetch_bytes": 0, "blocks": 4}
_SM_89 = {"prefetch_bytes": 0, "blocks": 3}

register("scan.cuda.rows", Rows(), sm_80=Rows(**_SM_80), sm_89=Rows(**_SM_89))
register(
    "scan.cuda.lines",
    Lines(threads=128, registers=32, busy_threads=512, least_bytes=1900, least_row_bytes=128, short_length=32),
)
register("scan.cuda.columns", Columns(), sm_80=Columns(**_SM_80), sm_89=Columns(**_SM_89))
register(
    "scan.triton.boxes",
    Boxes(warps=4, items=2048, columns=32, chunks=4, fan_in=256, least_radix=8, least_chains=3),
    interpreter=Boxes(warps=1, items=32, columns=4, chunks=2, fan_in=8, least_radix=2, least_chains=3),
)
