"""sort's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gpuprims.runtime.registry import register
from gpuprims.sort.case import GroupBy, Sort


@dataclass(frozen=True)
class Block:
    threads: int  # each sorts 16 items; fewer are taken where shared memory is short
    blocks: int = 1  # to a multiprocessor, which limits the registers


@dataclass(frozen=True)
class Distribution(Block):
    thread_items: int = 16  # of a tile that is split; fewer shorten a small sort
    leaf_threads: tuple[int, int] | None = None  # of the kernels for small and large leaves; None launches neither
    leaf_share: float = 0.85  # of a block's items, that a split aims for
    most_samples: int = 8192
    narrowed: "Distribution | None" = None  # for a first try of int64 keys as int32


@dataclass(frozen=True)
class Counting:
    least_items: int  # for each value that the keys can take


@dataclass(frozen=True)
class FewGroups(Block):
    thread_items: int = 16
    most_groups: int = 1024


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


def _groups(most_items: float = math.inf) -> Callable[[object], bool]:
    return lambda case: isinstance(case, GroupBy) and case.count <= most_items


def _register_distribution(policy: Distribution, where: Callable[[Any], bool], **exceptions: object) -> None:
    register("sort.cuda.long_rows", policy, where, **exceptions)
    register("sort.cuda.segments", policy, where, **exceptions)


_BLOCK_THREADS = {1: 1024, 2: 768, 3: 512}  # by item_words, as many as have the registers
_TINY = Distribution(threads=512, thread_items=4, leaf_share=0.62)
_SMALL = Distribution(threads=768, thread_items=8, leaf_share=0.62)
_LARGE = {words: Distribution(384, 2, leaf_threads=(256, threads)) for words, threads in _BLOCK_THREADS.items()}
_WIDE_KEYS = {words: replace(_LARGE[words], threads=512, blocks=1, narrowed=_LARGE[words - 1]) for words in (2, 3)}

register("sort.cuda.short_rows", Block(threads=256, blocks=3), _sorts())
register("sort.cuda.counting", Counting(least_items=16), _sorts(1))
for _words, _threads in _BLOCK_THREADS.items():
    register("sort.cuda.block_rows", Block(_threads), _sorts(_words))
_register_distribution(_TINY, _sorts(most_items=300_000))
for _words, _threads in _BLOCK_THREADS.items():
    _register_distribution(replace(_SMALL, threads=min(_SMALL.threads, _threads)), _sorts(_words, 1_200_000))
_register_distribution(_WIDE_KEYS[3], _sorts(3))
_register_distribution(_WIDE_KEYS[2], lambda case: _sorts(2)(case) and not case.has_cargo)
_register_distribution(_LARGE[2], _sorts(2))
_register_distribution(_LARGE[1], _sorts(1))
register("sort.cuda.few_groups", FewGroups(threads=512, blocks=2, thread_items=4), _groups(300_000))
register("sort.cuda.few_groups", FewGroups(threads=256, blocks=2), _groups(2**24))
register("sort.cuda.few_groups", FewGroups(threads=256, blocks=2, most_groups=256), _groups())
register("sort.cuda.many_groups", where=_groups())

_ROWS = Rows(longest=4096, least_items=1024, thread_items=16)
_GROUPS = Groups(most_groups=1024, tile=1024, warps=4)
register("sort.triton.rows", replace(_ROWS, thread_items=8), where=lambda case: _sorts()(case) and case.length <= 64)
register("sort.triton.rows", _ROWS, where=_sorts())
register("sort.triton.groups", _GROUPS, _groups(), interpreter=replace(_GROUPS, tile=32))
