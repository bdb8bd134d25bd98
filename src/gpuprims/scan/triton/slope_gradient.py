"""The fused product and partial sums of scan/slope_gradient.py. It reads both arrays once.

A program sums one chunk of a box of [blocks, terms, columns], in an order that depends on the shape alone, and waits
for no other.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import pin
from gpuprims.runtime.triton import count_tiles
from gpuprims.runtime.triton.launch import launcher
from gpuprims.scan.policy import Flat
from gpuprims.scan.slope_gradient import SlopeGradient
from gpuprims.scan.triton.arrays import as_reals


@triton.jit
def _state_before(
    States: tl.tensor, Starts: tl.tensor, at: tl.tensor, start: tl.tensor, is_head: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    before = tl.load(States + at, inside & ~is_head, 0)
    return before if Starts is None else tl.where(is_head, tl.load(Starts + start, inside & is_head, 0), before)


@triton.jit(do_not_specialize=["blocks", "chunks"])
def sum_products(
    Adjoints: tl.tensor,
    States: tl.tensor,
    Starts: tl.tensor,
    Heads: tl.tensor,
    Sums: tl.tensor,
    blocks: tl.tensor,
    terms: tl.tensor,
    columns: tl.tensor,
    chunks: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    CHUNK: tl.constexpr,
    REVERSE: tl.constexpr,
    HALVES: tl.constexpr,  # of an item, which is 2 if it is complex
    BLOCKS: tl.constexpr,
    TERMS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    program, strips = tl.program_id(0).to(tl.int64), count_tiles(columns, COLUMNS)
    chunk = program // strips % chunks
    block = program // strips // chunks * BLOCKS + tl.arange(0, BLOCKS)[:, None, None]
    column = program % strips * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    is_sum = (block < blocks) & (column < columns)
    real = tl.zeros([BLOCKS, TERMS, COLUMNS], Sums.dtype.element_ty)
    imag, first = real, chunk * CHUNK
    while first < tl.minimum(chunk * CHUNK + CHUNK, terms):
        term = first + tl.arange(0, TERMS)[None, :, None]
        at, inside = (block * terms + term) * columns + column, is_sum & (term < terms)
        position = at // inner % length
        is_head = position == (length - 1 if REVERSE else 0)
        if Heads is not None:
            is_head |= tl.load(Heads + position, inside, 0)
        if Starts is None:
            inside &= ~is_head
        earlier = (at + inner if REVERSE else at - inner) * HALVES
        start = (at // inner // length * inner + at % inner) * HALVES
        adjoint = tl.load(Adjoints + at * HALVES, inside, 0).to(real.dtype)
        before = _state_before(States, Starts, earlier, start, is_head, inside).to(real.dtype)
        real += adjoint * before
        if HALVES == 2:
            adjoint_imag = tl.load(Adjoints + at * 2 + 1, inside, 0)
            before_imag = _state_before(States, Starts, earlier + 1, start + 1, is_head, inside)
            real += adjoint_imag * before_imag
            imag += adjoint_imag * before - adjoint * before_imag
        first += TERMS
    Own = Sums + ((block * chunks + chunk) * columns + column) * HALVES
    tl.store(Own, tl.sum(real, 1, keep_dims=True), is_sum)
    if HALVES == 2:
        tl.store(Own + 1, tl.sum(imag, 1, keep_dims=True), is_sum)


def declines(problem: SlopeGradient, policy: Flat, gpu: Gpu) -> str | None:
    return None


def prepare(problem: SlopeGradient, policy: Flat, gpu: Gpu) -> Launch:
    items = policy.threads * max(policy.thread_bytes // problem.outputs[0].dtype.itemsize, 1)
    columns = pin(min(next_power_of_two(problem.columns), WARP_SIZE))
    terms = pin(min(next_power_of_two(problem.terms), problem.chunk, items // columns))
    columns = pin(min(next_power_of_two(problem.columns), items // terms))
    blocks = items // columns // terms
    kernel = launcher(
        sum_products,
        ceil_div(problem.blocks, blocks) * problem.chunks * ceil_div(problem.columns, columns),
        policy.threads // WARP_SIZE,
        *(problem.blocks, problem.terms, problem.columns, problem.chunks, problem.length, problem.inner),
        *(problem.chunk, problem.reverse, 1 + problem.dtype.is_complex, blocks, terms, columns),
    )

    def launch(*tensors: Tensor | Any) -> None:
        kernel(*map(as_reals, tensors))

    return launch
