"""Launches radix.cu."""

import itertools

from gpuprims.runtime.architecture import KIB, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.cuda import entry_point, specialize, with_scratch
from gpuprims.runtime.dispatch.registry import policies_of
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.symbolic import sym_max
from gpuprims.sort.cuda import items
from gpuprims.sort.policy import Radix
from gpuprims.sort.problem import Sort

DIGITS = 256


def declines(problem: Sort, policy: Radix, gpu: Gpu) -> str | None:
    return f"this policy is for up to {policy.max_items} items" if problem.keys.numel > policy.max_items else None


def _variant(problem: Sort, policy: Radix, gpu: Gpu) -> dict[str, Parameter]:
    """The nearest to the policy that fits, by a bound on the kernel's Storage. Each build asserts that it fits."""
    value_bytes = items.value_bytes(problem)

    def fits(threads: int, sector: int) -> bool:
        slots = threads * policy.thread_items + 2 * DIGITS * (sector - 1)
        digit_bytes = 4 * (threads // WARP_SIZE + 1) + 25 + sector * (2 + value_bytes)
        return slots * max(value_bytes, 2) + slots // sector + DIGITS * digit_bytes + KIB <= gpu.shared_bytes

    shapes = itertools.product((policy.threads, 512, 256), (policy.sector_items, 8, 4))
    threads, sector = next(shape for shape in shapes if fits(*shape))
    return {"kThreads": threads, "kTileItemsPerThread": policy.thread_items, "kSectorItems": sector}


def prepare(problem: Sort, policy: Radix, gpu: Gpu) -> Launch:
    policies = zip(policies_of("sort.cuda.radix", problem, gpu))  # they share a unit
    slices = sym_max(gpu.multiprocessors // problem.rows, 1)
    warp_items = WARP_SIZE * policy.thread_items
    slice_items = sym_max(ceil_div(problem.length, slices * warp_items) * warp_items, policy.min_slice_items)
    run = entry_point(
        __file__,
        gpu,
        items.key_order(problem),
        problem.rows,
        problem.length,
        slice_items,
        items.has_wide_positions(problem),
        variants=specialize(lambda each: _variant(problem, each, gpu), (policy,), policies),
        **items.key_parameters(problem),
        Value=items.value_type(problem),
        kValueKind=items.item_parameters(problem)["kValueKind"],
        kDigits=DIGITS,
    )
    launch = with_scratch(run)
    return problem.through_contiguous_rows(lambda rows: launch)
