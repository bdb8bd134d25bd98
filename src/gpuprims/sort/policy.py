"""sort's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from gpuprims.runtime.registry import register
from gpuprims.sort.case import GroupBy, Sort


@dataclass(frozen=True)
class Block:
    threads: int  # each holds 16 items; fewer are taken where shared memory is short
    blocks: int = 1  # to a multiprocessor, which limits the registers


@dataclass(frozen=True)
class Distribution(Block):
    leaf_threads: int = 256  # of the kernel that finishes small leaves; 0 leaves them all to the first
    most_leaf_threads: int = 1024  # on a multiprocessor, which limits the registers
    leaf_share: float = 0.85  # of a block's items, that a split aims for
    least_leaf: int = 1024
    least_piece: int = 2048
    most_samples: int = 8192
    thread_items: int = 16
    copies: int = 8
    digit_samples: int = 32
    leaves_ahead: int = 96
    narrowed: "Distribution | None" = None  # for a first try of int64 keys as int32


@dataclass(frozen=True)
class Counting:
    least_items: int  # for each value that the keys can take
    filled_vectors: int = 8  # by a thread after each search


@dataclass(frozen=True)
class FewGroups(Block):
    thread_items: int = 16
    most_groups: int = 1024
    least_piece: int = 1024


@dataclass(frozen=True)
class Rows:
    longest: int  # row that it takes
    least_items: int  # of one program; short rows share it
    thread_items: int


@dataclass(frozen=True)
class Groups:
    most_groups: int
    tile: int
    warps: int


def item_words(case: Sort) -> int:
    """The registers that a key takes while it is sorted, with its place if it has cargo."""
    return case.dtype.itemsize // 4 + 1 if case.has_cargo else max(case.dtype.itemsize // 4, 1)


def _sorts(words: int | None = None, most_items: float = math.inf) -> Callable[[object], bool]:
    return lambda case: isinstance(case, Sort) and words in (None, item_words(case)) and case.keys.numel <= most_items


def _groups(case: object) -> bool:
    return isinstance(case, GroupBy)


register("sort.cuda.short_rows", Block(threads=256, blocks=3), where=_sorts())
register("sort.cuda.counting", Counting(least_items=16), where=_sorts(1))
_ONE_WORD = Distribution(threads=384, blocks=2)
_TWO_WORDS = Distribution(threads=384, blocks=2, most_leaf_threads=768)
_THREE_WORDS = Distribution(threads=512, blocks=1, most_leaf_threads=512)
_SMALL = Distribution(threads=512, blocks=1, thread_items=8, leaf_threads=0, leaf_share=0.62)
_TINY = replace(_SMALL, thread_items=4)

for _words, _large in (
    (1, _ONE_WORD),
    (2, replace(_TWO_WORDS, narrowed=_ONE_WORD)),
    (3, replace(_THREE_WORDS, narrowed=_TWO_WORDS)),
):
    register("sort.cuda.block_rows", Block(_large.most_leaf_threads), where=_sorts(_words))
    for _kernel in ("sort.cuda.long_rows", "sort.cuda.segments"):
        register(_kernel, _TINY, where=_sorts(_words, 300_000))
        register(_kernel, _SMALL, where=_sorts(_words, 1_200_000))
        register(_kernel, _large, where=_sorts(_words))
register(
    "sort.cuda.few_groups",
    FewGroups(threads=512, thread_items=4),
    where=lambda case: _groups(case) and case.count <= 300_000,
)
register("sort.cuda.few_groups", FewGroups(threads=256, blocks=2), where=_groups)
register("sort.cuda.many_groups", where=_groups)

_ROWS = Rows(longest=4096, least_items=1024, thread_items=16)
_GROUPS = Groups(most_groups=1024, tile=1024, warps=4)
register("sort.triton.rows", replace(_ROWS, thread_items=8), where=lambda case: _sorts()(case) and case.length <= 64)
register("sort.triton.rows", _ROWS, where=_sorts())
register("sort.triton.groups", _GROUPS, where=_groups, interpreter=replace(_GROUPS, tile=32))
