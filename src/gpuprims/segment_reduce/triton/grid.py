"""Cuts [rows, columns] into a tile for each program."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.case import ceil_div, next_power_of_two
from gpuprims.runtime.triton import count_tiles
from gpuprims.segment_reduce.policy import Tiles


class Grid(NamedTuple):
    rows: int  # of a tile
    columns: int
    tiles: int  # down the rows
    programs: tuple[int]

    @staticmethod
    def of(length: int, inner: int, policy: Tiles) -> "Grid":
        columns = min(next_power_of_two(inner), policy.columns)
        tiles = ceil_div(length, policy.items // columns)
        return Grid(policy.items // columns, columns, tiles, (tiles * ceil_div(inner, columns),))

    def offsets_passed(self, offsets: Tensor) -> Tensor:
        """How many lie at or before the first row of each tile, and of one more."""
        firsts = torch.arange(0, self.tiles * self.rows + 1, self.rows, device=offsets.device)
        return torch.searchsorted(offsets.view(-1), firsts, right=True)


@triton.jit
def own_tile(columns: tl.tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    strips = count_tiles(columns, COLUMNS)
    program = tl.program_id(0).to(tl.int64)
    return program // strips, program % strips * COLUMNS + tl.arange(0, COLUMNS)[None, :]
