"""A top-k from the best item of each chunk of a row, in one read.

An item outside the k chunks with the best leaders has those k leaders before it. So a nested top-k picks the chunks,
and a short sort of their items finishes. No program waits for another, and no step depends on timing.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims import select
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div, previous_power_of_two
from gpuprims.runtime.symbolic import isqrt, later, pin, sym_max, sym_min
from gpuprims.runtime.triton.launch import launcher
from gpuprims.select.policy import Chunks
from gpuprims.select.positions import prepare_finish
from gpuprims.select.problem import Selection
from gpuprims.sort import operations as sorts
from gpuprims.sort.triton.rows import ordered_keys

MIN_CHUNK, MAX_CHUNK = 4, 1024


@triton.jit(do_not_specialize=["count", "chunks"])
def find_leaders(
    X: tl.tensor,
    Leaders: tl.tensor,
    count: tl.int64,  # of the chunks of all rows
    chunks: tl.int64,  # of one
    row_stride: tl.tensor,
    SIGN: tl.constexpr,
    INFINITY: tl.constexpr,
    DESCENDING: tl.constexpr,
    KEY_BITS: tl.constexpr,
    CHUNKS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    chunk = tl.program_id(0).to(tl.int64) * CHUNKS + tl.arange(0, CHUNKS)[:, None]
    at = chunk // chunks * row_stride + chunk % chunks * CHUNK + tl.arange(0, CHUNK)[None, :]
    keys = ordered_keys(X + at, chunk < count, SIGN, INFINITY, DESCENDING)
    # The keys are unsigned, and Triton compares signed ones.
    keys = (keys << (64 - KEY_BITS) >> (64 - Leaders.dtype.element_ty.primitive_bitwidth)).to(Leaders.dtype.element_ty)
    keys ^= tl.full((), Leaders.dtype.element_ty.get_int_min_value(), Leaders.dtype.element_ty)
    tl.store(Leaders + chunk, tl.min(keys, 1, keep_dims=True), chunk < count)


def _chunk_length(problem: Selection, policy: Chunks) -> int:
    """It makes the two sorts about as long as each other."""
    balanced = previous_power_of_two(isqrt(problem.length // problem.count))
    return sym_min(sym_max(balanced, MIN_CHUNK), min(MAX_CHUNK, policy.items))


def declines(problem: Selection, policy: Chunks, gpu: Gpu) -> str | None:
    is_worth_it = policy.min_gain * (problem.count + 1) * _chunk_length(problem, policy) <= problem.length
    return None if is_worth_it else "the chosen chunks would be much of the row"


def prepare(problem: Selection, policy: Chunks, gpu: Gpu) -> Launch:
    size = pin(_chunk_length(problem, policy))
    chunks, each = problem.length // size, policy.items // size
    leaders = TensorSpec.contiguous((problem.rows, chunks), torch.int64 if problem.dtype.itemsize == 8 else torch.int32)
    order = (problem.sign_bit, problem.infinity_bits, problem.descending, 8 * problem.dtype.itemsize)
    sizes = (leaders.numel, chunks, problem.row_stride)
    kernel = launcher(find_leaders, ceil_div(leaders.numel, each), policy.warps, *sizes, *order, each, size)
    options = {"k": problem.count, "dim": 1, "largest": False, "sorted": False, "index_dtype": torch.int64}
    choose = select.operations.topk.nest(input=leaders, **options)
    chosen = TensorSpec.contiguous((problem.rows, problem.count), torch.int64)
    sort = sorts.sort_values.nest(input=chosen, dim=1, descending=False)
    finish = prepare_finish(problem, problem.count * size + problem.length % size)
    allocate, loose_end = problem.allocator(leaders), later((chunks * size, problem.length))

    def find_candidates(input: Tensor) -> Tensor:
        """Its scratch is freed before the candidates are sorted."""
        keys = allocate()
        kernel(input, keys)
        positions = (
            torch.arange(size, device=input.device).add(sort(choose(keys)[1])[:, :, None], alpha=size).flatten(1)
        )
        loose = torch.arange(*loose_end(), device=input.device).expand(len(positions), -1)
        return torch.cat([positions, loose], 1)

    return lambda input, ranks, offsets, *outputs: finish(input, find_candidates(input), *outputs)
