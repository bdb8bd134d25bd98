"""`compress` of wide rows without `size`. Where few are kept, most of its time is the host's, after it reads the count.

So the positions are found before that, and only torch's gather remains to be launched.
"""

import torch
from torch import Tensor

from gpuprims.compact import operations
from gpuprims.compact.policy import Tiles
from gpuprims.compact.sizes import read_count
from gpuprims.runtime.architecture import MIB
from gpuprims.runtime.dispatch.modes import is_eager, is_plain, needs_gradient
from gpuprims.runtime.problem import KERNEL_DTYPES
from gpuprims.runtime.torch_internals import is_in_forward_ad

MIN_ROW_BYTES = Tiles.max_row_bytes + 1  # one kernel copies narrower rows
FAST_ROW_BYTES, MAX_SLOW_ROWS = 256, 2**15  # torch's gather can be slow on narrower rows, so it gets only so many
MAX_RESULT_BYTES = 32 * MIB  # from there our own gather repays its launches; this is derived, not tuned

MAX_DIMS = 25  # of torch's gather on a GPU


def takes(input: Tensor, mask: Tensor, dim: int) -> bool:
    """It takes only well-formed calls, and leaves the others to the operation's checks."""
    if not (is_eager() and input.is_cuda and type(dim) is int and dim == 0 and 1 < input.dim() <= MAX_DIMS):
        return False
    rows = input.shape[0]
    is_wide = rows > 0 and input.nbytes >= MIN_ROW_BYTES * rows and input.dtype in KERNEL_DTYPES
    is_ordinary = is_plain(input) and not needs_gradient((input,)) and not is_in_forward_ad()
    return is_wide and is_ordinary and mask.dtype == torch.bool and mask.shape == (rows,)


def compress(input: Tensor, mask: Tensor) -> Tensor:
    rows = input.shape[0]
    row_bytes = input.nbytes // rows
    room = min(rows, MAX_RESULT_BYTES // row_bytes if row_bytes >= FAST_ROW_BYTES else MAX_SLOW_ROWS)
    positions, total = operations.nonzero.call(input=mask, fill_value=0, size=room)
    if (count := read_count(total)) <= room:
        return input.index_select(0, positions.resize_(count))
    return operations.compress.call(input=input, mask=mask, fill_value=0, dim=0, size=count)[0]
