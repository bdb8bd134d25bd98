"""sort's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

from dataclasses import dataclass, replace

from gpuprims.runtime.registry import register


@dataclass(frozen=True)
class Rows:
    longest: int  # row that it takes
    least_items: int  # of one program; short rows share it
    thread_items: int


@dataclass(frozen=True)
class Radix:
    """CUB tunes its own passes; these are for the kernels around them."""

    threads: int
    thread_items: int


_ROWS = Rows(longest=4096, least_items=1024, thread_items=16)

# The network beats the radix sort on short rows only; on longer ones it serves those who ask for Triton or lack nvcc.
register("sort.triton.rows", replace(_ROWS, thread_items=8), where=lambda case: case.length <= 64)
register("sort.triton.rows", _ROWS, where=lambda case: 64 < case.length <= 256)
register("sort.cuda.radix_keys", Radix(threads=256, thread_items=8))
register("sort.cuda.radix_pairs", Radix(threads=256, thread_items=8))
register("sort.triton.rows", _ROWS)
