"""Cuts [rows, columns] into a tile for each program."""

import triton
import triton.language as tl

from gpuprims.runtime.triton import count_tiles


@triton.jit
def own_tile(columns: tl.tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    strips = count_tiles(columns, COLUMNS)
    program = tl.program_id(0).to(tl.int64)
    return program // strips, program % strips * COLUMNS + tl.arange(0, COLUMNS)[None, :]
