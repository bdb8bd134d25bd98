"""Long rows go to torch's radix sort, since a Triton kernel cannot rank its items as fast.

That sort orders NaNs by their bits, and true bools by their bytes. So a first kernel copies such keys with one pattern
for all that tie. If it changed any, a last kernel fetches the sorted keys from the input again. No program waits for
another, and the sort is stable, so every run gives the same result.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.backend import use_backend
from gpuprims.runtime.problem import INTEGERS, Launch, TensorSpec, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import later, sym_min
from gpuprims.runtime.triton.launch import launcher
from gpuprims.sort.policy import Passes
from gpuprims.sort.problem import Sort
from gpuprims.vectoradd.copying import as_integers


@triton.jit
def merge_ties(
    Keys: tl.tensor,
    Merged: tl.tensor,
    Changes: tl.tensor,
    count: tl.tensor,
    INFINITY: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    """INFINITY is 0 for bools. Each program says whether it changed a key."""
    first, is_changed = tl.program_id(0).to(tl.int64) * ITEMS, tl.zeros([ITEMS], tl.int1)
    while first < count:
        at = tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)
        keys = tl.load(Keys + at, at < count, 0)
        bits = keys.to(tl.core.get_int_dtype(keys.dtype.primitive_bitwidth, True), bitcast=True)
        if INFINITY == 0:
            merged = (bits != 0).to(bits.dtype)
        else:
            magnitude = bits & bits.dtype.get_int_max_value()
            merged = tl.where(magnitude > INFINITY, INFINITY | INFINITY >> 1, tl.where(magnitude == 0, 0, bits))
        tl.store(Merged + at, merged.to(bits.dtype).to(keys.dtype, bitcast=True), at < count)
        is_changed |= merged != bits
        first += tl.num_programs(0) * ITEMS
    tl.store(Changes + tl.program_id(0), tl.max(is_changed.to(tl.int32)))


@triton.jit(do_not_specialize=["count", "length"])
def restore_bits(
    Keys: tl.tensor,
    Order: tl.tensor,
    Changes: tl.tensor,
    Sorted: tl.tensor,
    count: tl.int64,
    length: tl.int64,
    MAX_PROGRAMS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    program, first = tl.arange(0, MAX_PROGRAMS), tl.program_id(0).to(tl.int64) * ITEMS
    if tl.max(tl.load(Changes + program, program < tl.num_programs(0), 0)) != 0:
        while first < count:
            at = first + tl.arange(0, ITEMS)
            source = at - at % length + tl.load(Order + at, at < count, 0)
            tl.store(Sorted + at, tl.load(Keys + source, at < count), at < count)
            first += tl.num_programs(0) * ITEMS


def declines(problem: Sort, policy: Passes, gpu: Gpu) -> str | None:
    return f"torch sorts rows of up to {2**31 - 1} items" if problem.length >= 2**31 else None


def prepare(problem: Sort, policy: Passes, gpu: Gpu) -> Launch:
    return problem.through_contiguous_rows(lambda rows: _prepare_rows(rows, policy, gpu))


def _prepare_rows(problem: Sort, policy: Passes, gpu: Gpu) -> Launch:
    keys = TensorSpec.contiguous((problem.length,), problem.dtype) if problem.rows == 1 else problem.keys
    max_programs = policy.programs_per_sm * gpu.multiprocessors
    programs, has_ties = sym_min(ceil_div(keys.numel, policy.items), max_programs), keys.dtype not in INTEGERS
    merge = launcher(merge_ties, programs, policy.warps, keys.numel, problem.infinity_bits, policy.items)
    sizes = (keys.numel, problem.length, next_power_of_two(max_programs), policy.items)
    restore = launcher(restore_bits, programs, policy.warps, *sizes)
    allocate_keys, allocate_order = problem.allocator(keys), problem.allocator(keys._replace(dtype=torch.int64))
    allocate_changes = problem.allocator(TensorSpec.contiguous((programs,), torch.int32))
    layout, descending, gives_order = later(keys[:2]), problem.descending, problem.index_dtype == torch.int64
    with_raw_bools = as_integers if keys.dtype == torch.bool else lambda tensor: tensor

    def as_rows(tensor: Tensor) -> Tensor:
        """A view takes the host as long as a small kernel does, so none is made without need."""
        shape, strides = layout()
        return tensor if tensor.shape == shape and tensor.is_contiguous() else tensor.as_strided(shape, strides)

    def launch(input: Tensor, payload: Any, offsets: Any, sorted_keys: Any, sorted_values: Any) -> None:
        result = allocate_keys() if sorted_keys is None else as_rows(sorted_keys)
        if has_ties:  # torch first copies the keys to its result, unless they are there already
            merge(with_raw_bools(input), with_raw_bools(result), changes := allocate_changes())
        order = as_rows(sorted_values) if gives_order else allocate_order()
        with use_backend("torch"):  # so that under accelerate() it reaches torch's own kernel
            torch.sort(
                result if has_ties else as_rows(input), stable=True, dim=-1, descending=descending, out=(result, order)
            )
            if payload is not None:
                torch.gather(as_integers(as_rows(payload)), -1, order, out=as_integers(as_rows(sorted_values)))
            elif sorted_values is not None and not gives_order:
                as_rows(sorted_values).copy_(order)
        if has_ties and sorted_keys is not None:
            restore(with_raw_bools(input), order, changes, with_raw_bools(result))

    return launch
