"""What the launchers share: the arguments of SortTraits, the structs KeyOrder and Rows, and the sizes of tiles."""

from typing import NamedTuple

import torch

from gpuprims.runtime.architecture import KIB, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor
from gpuprims.sort.problem import Ordered, Sort

ITEMS_PER_THREAD = 16  # of the warp and block sorts; each build asserts that they agree
ITEMS_PER_WARP = WARP_SIZE * ITEMS_PER_THREAD
UNSIGNED = {1: "uint8_t", 2: "uint16_t", 4: "uint32_t", 8: "uint64_t"}  # by bytes


class Widths(NamedTuple):
    """The bytes of an index into all the items, and of a position in one row."""

    index_bytes: int = 4
    position_bytes: int = 4

    @staticmethod
    def of(count: int, length: int) -> "Widths":
        """An index has room for a tile past the end."""
        return Widths() if count < 2**31 else Widths(8, 4 if length <= 2**32 else 8)

    @property
    def index_type(self) -> str:
        """A type that atomics take."""
        return "unsigned" if self.index_bytes == 4 else "unsigned long long"


NARROW = Widths()
ALL_WIDTHS = (NARROW, Widths(8, 4), Widths(8, 8))


def value_bytes(problem: Sort, widths: Widths = NARROW) -> int:
    if problem.payload:
        return problem.payload.dtype.itemsize
    return widths.position_bytes if problem.index_dtype else 0


def value_type(problem: Sort, widths: Widths = NARROW) -> str:
    return UNSIGNED[value_bytes(problem, widths) or 1]


def key_parameters(problem: Ordered) -> dict[str, Parameter]:
    return {"Bits": UNSIGNED[problem.dtype.itemsize], "kIsFloat": problem.dtype.is_floating_point}


def item_parameters(problem: Sort) -> dict[str, Parameter]:
    kind = "kPayload" if problem.payload else "kPositions" if problem.index_dtype else "kNone"
    return {
        **key_parameters(problem),
        "kValueKind": f"ValueKind::{kind}",
        "kItemsPerThread": ITEMS_PER_THREAD,
        "kItemWords": problem.item_words,
    }


def has_wide_positions(problem: Sort) -> bool:
    return problem.index_dtype == torch.int64


def key_order(problem: Ordered) -> Struct:
    max_key, sign, infinity = (1 << 8 * problem.dtype.itemsize) - 1, problem.sign_bit, problem.infinity_bits
    inversion = max_key if problem.descending else 0
    if not infinity:
        ceiling = 1 if problem.dtype == torch.bool else max_key
        return Struct(inversion=inversion ^ sign, bias=0, mirror=0, ceiling=ceiling)
    bias = infinity if problem.has_values else infinity + 1  # -0.0 has the key `infinity`, and ties only with values
    return Struct(inversion=inversion, bias=bias, mirror=sign + infinity, ceiling=2 * infinity + 1)


def row_layout(problem: Sort) -> Struct:
    outer_stride, item_stride, inner_stride = problem.key_strides
    return Struct(
        count=problem.rows,
        length=problem.length,
        inner=divisor(problem.inner),
        outer_stride=outer_stride,
        item_stride=item_stride,
        inner_stride=inner_stride,
    )


def is_strided(problem: Sort) -> bool:
    return problem.inner > 1 or problem.key_strides[1] != 1


def block_sort_bytes(problem: Sort, widths: Widths = NARROW) -> int:
    """A bound on BlockSort's shared memory for each thread: its items, and then its bins and padding.

    Each build asserts that the true size fits.
    """
    return ITEMS_PER_THREAD * max(4 * problem.item_words, value_bytes(problem, widths)) + 40


def threads_that_fit(problem: Sort, threads: int, gpu: Gpu, widths: Widths = NARROW, step: int = WARP_SIZE) -> int:
    return min(threads, (gpu.shared_bytes - KIB) // block_sort_bytes(problem, widths) // step * step)
