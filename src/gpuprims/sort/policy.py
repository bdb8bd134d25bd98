"""sort's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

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
    leaf_share: float = 0.62  # of a block's items, that a split aims for
    least_leaf: int = 1024
    least_piece: int = 2048
    most_samples: int = 8192
    count_prefetch: bool = True
    move_prefetch: bool = True


@dataclass(frozen=True)
class Counting:
    least_items: int  # for each value that the keys can take


@dataclass(frozen=True)
class FewGroups(Block):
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


def _sorts(words: int | None = None) -> Callable[[object], bool]:
    return lambda case: isinstance(case, Sort) and words in (None, item_words(case))


def _groups(case: object) -> bool:
    return isinstance(case, GroupBy)


register("sort.cuda.short_rows", Block(threads=256, blocks=3), where=_sorts())
register("sort.cuda.counting", Counting(least_items=16), where=_sorts(1))
for _words, _row_threads, _distribution in (
    (1, 1024, Distribution(threads=512, blocks=2)),
    (2, 768, Distribution(threads=384, blocks=2)),
    (3, 512, Distribution(threads=384, blocks=2)),
):
    register("sort.cuda.block_rows", Block(_row_threads), where=_sorts(_words))
    register("sort.cuda.long_rows", _distribution, where=_sorts(_words))
    register("sort.cuda.segments", _distribution, where=_sorts(_words))
register("sort.cuda.few_groups", FewGroups(threads=256, blocks=2), where=_groups)
register("sort.cuda.many_groups", where=_groups)

_ROWS = Rows(longest=4096, least_items=1024, thread_items=16)
_GROUPS = Groups(most_groups=1024, tile=1024, warps=4)
register("sort.triton.rows", replace(_ROWS, thread_items=8), where=lambda case: _sorts()(case) and case.length <= 64)
register("sort.triton.rows", _ROWS, where=_sorts())
register("sort.triton.groups", _GROUPS, where=_groups, interpreter=replace(_GROUPS, tile=32))
