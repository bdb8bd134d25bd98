"""A top-k from the best item of each chunk of a row, in one read.

An item outside the k chunks with the best leaders has those k leaders before it. So a nested top-k picks the chunks,
and another picks from their items. No program waits for another, and no step depends on timing.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims import select
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div, previous_power_of_two
from gpuprims.runtime.symbolic import isqrt, pin, sym_max, sym_min
from gpuprims.runtime.triton import count_tiles
from gpuprims.runtime.triton.launch import launcher
from gpuprims.select.policy import Chunks
from gpuprims.select.problem import Selection
from gpuprims.sort import operations as sorts
from gpuprims.sort.triton.keys import KeyOrder, load_keys

MIN_CHUNK, MAX_CHUNK = 4, 1024
GATHERED_ITEMS = 512  # by one program


@triton.jit(do_not_specialize=["count", "chunks"])
def find_leaders(
    X: tl.tensor,
    Leaders: tl.tensor,
    count: tl.int64,  # of the chunks of all rows
    chunks: tl.int64,  # of one
    row_stride: tl.tensor,
    ORDER: tl.constexpr,
    CHUNKS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    chunk = tl.program_id(0).to(tl.int64) * CHUNKS + tl.arange(0, CHUNKS)[:, None]
    at = chunk // chunks * row_stride + chunk % chunks * CHUNK + tl.arange(0, CHUNK)[None, :]
    keys = tl.min(load_keys(X + at, chunk < count, ORDER), 1, keep_dims=True)
    SIGNED: tl.constexpr = Leaders.dtype.element_ty  # no kernel takes unsigned items this wide
    tl.store(Leaders + chunk, keys.to(SIGNED) ^ tl.full((), SIGNED.get_int_min_value(), SIGNED), chunk < count)


@triton.jit(do_not_specialize=["chosen", "candidates", "length", "row_stride"])
def gather_chunks(
    X: tl.tensor,
    Chosen: tl.tensor,  # ascending
    Values: tl.tensor,
    Positions: tl.tensor,
    chosen: tl.int64,
    candidates: tl.int64,  # of a row: the items of its chosen chunks, and those after its last chunk
    length: tl.int64,
    row_stride: tl.int64,
    CHUNK: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    tiles = count_tiles(candidates, ITEMS)
    row, place = (
        (tl.program_id(0) // tiles).to(tl.int64),
        (tl.program_id(0) % tiles).to(tl.int64) * ITEMS + tl.arange(0, ITEMS),
    )
    is_chosen, inside = place // CHUNK < chosen, place < candidates
    position = tl.load(Chosen + row * chosen + place // CHUNK, is_chosen, length // CHUNK) * CHUNK + place % CHUNK
    tl.store(Values + row * candidates + place, tl.load(X + row * row_stride + position, inside), inside)
    tl.store(Positions + row * candidates + place, position, inside)


def _chunk_length(problem: Selection, policy: Chunks) -> int:
    """It makes the two selections about as long as each other."""
    balanced = previous_power_of_two(isqrt(problem.length // problem.count))
    return sym_min(sym_max(balanced, MIN_CHUNK), min(MAX_CHUNK, policy.items))


def declines(problem: Selection, policy: Chunks, gpu: Gpu) -> str | None:
    if problem.rows * problem.length < policy.min_items:
        return "so few items would not repay its launches"
    is_worth_it = policy.min_gain * (problem.count + 1) * _chunk_length(problem, policy) <= problem.length
    return None if is_worth_it else "the chosen chunks would be much of the row"


def prepare(problem: Selection, policy: Chunks, gpu: Gpu) -> Launch:
    size = pin(_chunk_length(problem, policy))
    chunks, each = problem.length // size, policy.items // size
    leaders = TensorSpec.contiguous((problem.rows, chunks), torch.int64 if problem.dtype.itemsize == 8 else torch.int32)
    sizes = (leaders.numel, chunks, problem.row_step)
    kernel = launcher(
        find_leaders, ceil_div(leaders.numel, each), policy.warps, *sizes, KeyOrder.of(problem), each, size
    )
    options = {"k": problem.count, "dim": 1, "largest": False, "sorted": False, "index_dtype": torch.int64}
    choose = select.operations.topk.nest(input=leaders, **options)
    chosen = TensorSpec.contiguous((problem.rows, problem.count), torch.int64)
    sort = sorts.sort_values.nest(input=chosen, dim=1, descending=False)
    candidates = problem.count * size + problem.length % size
    layout = (problem.count, candidates, problem.length, problem.row_stride, size, GATHERED_ITEMS)
    gather = launcher(gather_chunks, problem.rows * ceil_div(candidates, GATHERED_ITEMS), policy.warps, *layout)
    items = TensorSpec.contiguous((problem.outer, problem.inner, candidates), problem.dtype).permute(0, 2, 1)
    options = {"k": problem.count, "largest": problem.descending, "sorted": problem.is_sorted}
    finish = select.operations.topk.nest(input=items, dim=1, index_dtype=torch.int64, **options)
    specs = (leaders, items, items._replace(dtype=problem.outputs[1].dtype))
    allocate_leaders, *allocators = map(problem.allocator, specs)

    def choose_chunks(input: Tensor) -> Tensor:
        """Its scratch is freed before the candidates are gathered."""
        kernel(input, keys := allocate_leaders())
        return sort(choose(keys)[1])

    def launch(input: Tensor, ranks: None, offsets: None, values: Tensor, indices: Tensor) -> None:
        chunks = choose_chunks(input)
        items, positions = (allocate() for allocate in allocators)
        gather(input, chunks, items, positions)
        best, places = finish(items)
        values.view(best.shape).copy_(best)
        torch.gather(positions, 1, places, out=indices.view(best.shape))

    return launch
