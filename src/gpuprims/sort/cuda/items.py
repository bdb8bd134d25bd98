"""The types and structs of items.cuh, and the sizes of tiles."""

import torch

from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.cuda import divisor, pack
from gpuprims.runtime.unit import Parameter
from gpuprims.sort.case import Sort
from gpuprims.sort.policy import item_words

THREAD_ITEMS = 16
WARP_ITEMS = 32 * THREAD_ITEMS
UNSIGNED = {1: "uint8_t", 2: "uint16_t", 4: "uint32_t", 8: "uint64_t"}


def index_type(count: int) -> str:
    """One that atomics take, with room for a tile past the end."""
    return "unsigned" if count < 2**31 else "unsigned long long"


def position_bytes(count: int) -> int:
    return 4 if count <= 2**32 else 8


def cargo_bytes(case: Sort) -> int:
    if case.payload:
        return case.payload.dtype.itemsize
    return position_bytes(case.length) if case.index_dtype else 0


def item_types(case: Sort) -> dict[str, Parameter]:
    return {
        "Bits": UNSIGNED[case.dtype.itemsize],
        "Cargo": UNSIGNED[cargo_bytes(case) or 1],
        "kCarriesPositions": case.index_dtype is not None,
        "kCarriesPayload": case.payload is not None,
        "kIsFloat": case.dtype.is_floating_point,
        "kNarrows": False,
    }


def has_wide_positions(case: Sort) -> bool:
    return case.index_dtype == torch.int64


def pack_order(case: Sort) -> bytes:
    largest, sign, infinity = (1 << 8 * case.dtype.itemsize) - 1, case.sign_bit, case.infinity_bits
    inversion = largest if case.descending else 0
    if infinity:
        return pack(inversion, infinity if case.has_cargo else infinity + 1, sign + infinity, 2 * infinity + 1)
    return pack(inversion ^ sign, 0, 0, 1 if case.dtype == torch.bool else largest)


def pack_rows(case: Sort) -> bytes:
    return pack(case.rows, case.length, *divisor(case.inner, 64), *case.key_strides)


def is_strided(case: Sort) -> bool:
    return case.inner > 1 or case.key_strides[1] != 1


def sorting_bytes(case: Sort) -> int:
    """A bound on block_sort.cuh's shared memory for each thread."""
    return THREAD_ITEMS * max(4 * item_words(case), cargo_bytes(case)) + 40


def threads_that_fit(case: Sort, threads: int, gpu: Gpu) -> int:
    return min(threads, (gpu.shared_bytes - KIB) // sorting_bytes(case) // 128 * 128)
