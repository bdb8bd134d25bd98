"""sort's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuprims.runtime.dispatch.registry import PolicyTable, of_kind, register
from gpuprims.sort.problem import GroupBy, Sort


@dataclass(frozen=True)
class Block:
    threads: int  # fewer are taken where shared memory is short
    blocks_per_sm: int = 1  # which limits the registers


@dataclass(frozen=True)
class SampleSort(Block):
    thread_items: int = 16  # in a tile of the partition; fewer shorten a small sort
    leaf_threads: tuple[int, int] | None = None  # of the kernels for small and large leaves; None launches neither
    max_items: int = sys.maxsize
    leaf_fill: float = 0.85  # the fraction of a block's capacity that a leaf should fill
    max_samples: int = 8192
    narrowed: "SampleSort | None" = None  # for a first try of int64 keys as int32


@dataclass(frozen=True)
class Radix:
    """One block to each multiprocessor."""

    threads: int  # fewer are taken where shared memory is short
    thread_items: int = 16
    sector_items: int = 16  # that are written together; 1 turns write-combining off
    min_slice_items: int = 4096
    max_items: int = 2**31 - 1


@dataclass(frozen=True)
class Counting:
    min_items_per_key: int  # for each value that the dtype can hold


@dataclass(frozen=True)
class FewGroups(Block):
    thread_items: int = 16
    max_groups: int = 1024
    max_items: int = sys.maxsize


@dataclass(frozen=True)
class Rows:
    max_length: int
    min_items: int  # of one program, which takes several rows if they are short
    thread_items: int


@dataclass(frozen=True)
class Merges:
    max_items: int  # of all rows
    tile: int  # that the network sorts
    tile_warps: int
    ways: int  # the most runs that are merged at once; a power of two
    items: int  # that a program places; at most a tile
    warps: int


@dataclass(frozen=True)
class Passes:
    warps: int
    items: int  # that a program loads at once
    programs_per_sm: int


@dataclass(frozen=True)
class Groups:
    max_groups: int
    tile: int
    warps: int


TINY_ITEMS, SMALL_ITEMS = 300_000, 1_200_000

SHORT_ROWS = PolicyTable(Block(threads=256, blocks_per_sm=3))
COUNTING = PolicyTable(Counting(min_items_per_key=16))

# Named by Sort.item_words. Each has as many threads as the registers allow.
BLOCK_1_WORD = PolicyTable(Block(threads=1024))
BLOCK_2_WORDS = PolicyTable(Block(threads=768))
BLOCK_3_WORDS = PolicyTable(Block(threads=512))

RADIX_TINY = PolicyTable(Radix(threads=256, thread_items=4, sector_items=1, min_slice_items=1024, max_items=200_000))
RADIX_SMALL = PolicyTable(Radix(threads=512, thread_items=8, sector_items=1, max_items=2**21))
RADIX_LARGE = PolicyTable(Radix(threads=1024))

TINY = PolicyTable(SampleSort(threads=512, thread_items=4, max_items=TINY_ITEMS, leaf_fill=0.62))
SMALL = PolicyTable(SampleSort(threads=768, thread_items=8, max_items=SMALL_ITEMS, leaf_fill=0.62))
SMALL_3_WORDS = PolicyTable(SampleSort(threads=512, thread_items=8, max_items=SMALL_ITEMS, leaf_fill=0.62))
LARGE_1_WORD = PolicyTable(SampleSort(threads=384, blocks_per_sm=2, leaf_threads=(256, 1024)))
LARGE_2_WORDS = PolicyTable(SampleSort(threads=384, blocks_per_sm=2, leaf_threads=(256, 768)))
LARGE_WIDE_KEYS = PolicyTable(
    SampleSort(
        threads=512,
        leaf_threads=(256, 768),
        narrowed=SampleSort(threads=384, blocks_per_sm=2, leaf_threads=(256, 1024)),
    )
)
LARGE_3_WORDS = PolicyTable(
    SampleSort(
        threads=512, leaf_threads=(256, 512), narrowed=SampleSort(threads=384, blocks_per_sm=2, leaf_threads=(256, 768))
    )
)

GROUPS_TINY = PolicyTable(FewGroups(threads=512, blocks_per_sm=2, thread_items=4, max_items=TINY_ITEMS))
GROUPS_MEDIUM = PolicyTable(FewGroups(threads=256, blocks_per_sm=2, max_items=2**24))
GROUPS_LARGE = PolicyTable(FewGroups(threads=256, blocks_per_sm=2, max_groups=256))

TRITON_SHORT_ROWS = PolicyTable(Rows(max_length=4096, min_items=1024, thread_items=8))
TRITON_ROWS = PolicyTable(Rows(max_length=512, min_items=1024, thread_items=16))
TRITON_SEGMENTS = PolicyTable(Rows(max_length=4096, min_items=1024, thread_items=16))
TRITON_RUNS = PolicyTable(
    Merges(max_items=200_000, tile=1024, tile_warps=8, ways=16, items=128, warps=4),
    interpreter=Merges(max_items=600, tile=128, tile_warps=1, ways=4, items=128, warps=1),
)
TRITON_BY_TORCH = PolicyTable(Passes(warps=8, items=4096, programs_per_sm=8))
TRITON_GROUPS = PolicyTable(
    Groups(max_groups=1024, tile=1024, warps=4), interpreter=Groups(max_groups=1024, tile=32, warps=4)
)


def _sorts(*words: int, segmented: bool | None = False, has_values: bool | None = None) -> Callable[[object], bool]:
    """Sorts whose items take one of these numbers of words, or any number if none is given. None is either way."""
    return lambda problem: (
        isinstance(problem, Sort)
        and (not words or problem.item_words in words)
        and segmented in (None, problem.offset_count > 0)
        and has_values in (None, problem.has_values)
    )


def _sorts_narrow_keys_alone(problem: Any) -> bool:
    return _sorts(has_values=False)(problem) and problem.dtype.itemsize <= 2


def _sorts_16_bit_keys_with_values(problem: Any) -> bool:
    return _sorts(has_values=True)(problem) and problem.dtype.itemsize == 2


def _register_sample_sort(
    policies: PolicyTable, *words: int, has_values: bool | None = None, unless: Callable[[Any], bool] = lambda _: False
) -> None:
    takes_rows = _sorts(*words, has_values=has_values)
    register("sort.cuda.long_rows", policies, lambda problem: takes_rows(problem) and not unless(problem))
    register("sort.cuda.segments", policies, _sorts(*words, segmented=True, has_values=has_values))


_groups = of_kind(GroupBy)

register("sort.cuda.short_rows", SHORT_ROWS, _sorts())
register("sort.cuda.counting", COUNTING, _sorts_narrow_keys_alone)
register("sort.cuda.block_rows", BLOCK_1_WORD, _sorts(1))
register("sort.cuda.block_rows", BLOCK_2_WORDS, _sorts(2))
register("sort.cuda.block_rows", BLOCK_3_WORDS, _sorts(3))
register("sort.cuda.radix", RADIX_TINY, _sorts_16_bit_keys_with_values)
register("sort.cuda.radix", RADIX_SMALL, _sorts_16_bit_keys_with_values)
register("sort.cuda.radix", RADIX_LARGE, _sorts_16_bit_keys_with_values)

# The radix sort leaves none of its sorts to these two, so they need not be built for them.
_register_sample_sort(TINY, unless=_sorts_16_bit_keys_with_values)
_register_sample_sort(SMALL, 1, 2, unless=_sorts_16_bit_keys_with_values)
_register_sample_sort(SMALL_3_WORDS, 3)
_register_sample_sort(LARGE_1_WORD, 1)
_register_sample_sort(LARGE_2_WORDS, 2, has_values=True)
_register_sample_sort(LARGE_WIDE_KEYS, 2, has_values=False)
_register_sample_sort(LARGE_3_WORDS, 3)

register("sort.cuda.few_groups", GROUPS_TINY, _groups)
register("sort.cuda.few_groups", GROUPS_MEDIUM, _groups)
register("sort.cuda.few_groups", GROUPS_LARGE, _groups)
register("sort.cuda.many_groups", where=_groups)

register("sort.triton.rows", TRITON_SHORT_ROWS, _sorts(segmented=None), when=lambda problem: problem.length <= 64)
register("sort.triton.rows", TRITON_ROWS, _sorts())
register("sort.triton.rows", TRITON_SEGMENTS, _sorts(segmented=True))
register("sort.triton.runs", TRITON_RUNS, lambda problem: _sorts()(problem) and problem.dtype.itemsize <= 4)
register("sort.triton.by_torch", TRITON_BY_TORCH, _sorts())
register("sort.triton.groups", TRITON_GROUPS, _groups)
