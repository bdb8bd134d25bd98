"""Launches sampled.cu."""

import math

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import entry_point, specialize_on, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, previous_power_of_two
from gpuprims.runtime.symbolic import opaque, sym_max, sym_min
from gpuprims.select.cuda.queries import MAX_COUNT, MAX_THREADS, query_shape, threads_for, why_unfit
from gpuprims.select.policy import Sampled
from gpuprims.select.problem import Selection
from gpuprims.sort.cuda.items import key_order, key_parameters

MAX_LEVELS = 6
SAMPLES_PER_THREAD, MIN_SAMPLES = 8, 1024
# A sample costs a whole sector. A rank in the middle needs more of them to keep its list short.
ITEMS_PER_SAMPLE, ITEMS_PER_MIDDLE_SAMPLE = 64, 8
SLACK_DIVISOR = 8  # a bracket may hold this share more of the sample than it must, which saves a pass
MIN_TILE = 4096
FILTER_WAVES = 2  # the fewest; a last wave that is mostly empty then costs little
MAX_SHARE = 8  # of a row that is selected, beyond which a sort is as fast


def why_not_sampled(problem: Selection) -> str | None:
    if problem.length < MIN_SAMPLES * SAMPLES_PER_THREAD:
        return "the rows are too short to sample"
    return why_unfit(problem) or ("so much of a row is a sort" if problem.count * MAX_SHARE > problem.length else None)


def declines(problem: Selection, policy: Sampled, gpu: Gpu) -> str | None:
    return f"it selects up to {MAX_COUNT} items" if problem.count > MAX_COUNT else why_not_sampled(problem)


@opaque
def _list_capacity(size: int, samples: int, is_leading: bool, count: int, tenths_of_margin: int) -> int:
    """A bound on the entries that a bracket holds, but for one time in millions."""
    margin, wanted = tenths_of_margin / 10, samples * count / size
    deviation = math.sqrt(min(wanted, samples / 4) if is_leading else samples / 4)
    span = wanted + (1 if is_leading else 2) * (margin * (deviation + 1) + 1)
    held = span * (1 + 1 / SLACK_DIVISOR) + 4
    return min(size, math.ceil((held + margin * (math.sqrt(held) + 2)) * size / samples))


def _levels(problem: Selection, policy: Sampled, gpu: Gpu, lists_leading: bool) -> list[dict[str, int]]:
    levels: list[dict[str, int]] = []
    size, item_bytes, queries = problem.length, problem.dtype.itemsize, problem.rows * problem.queries
    is_leading, count = problem.is_leading, problem.count
    while not levels or (size > policy.max_last_list and len(levels) < MAX_LEVELS):
        wanted = previous_power_of_two(
            size // (ITEMS_PER_SAMPLE if is_leading and not levels else ITEMS_PER_MIDDLE_SAMPLE)
        )
        samples = sym_min(sym_max(wanted, MIN_SAMPLES), policy.max_samples)
        even_share = previous_power_of_two(
            queries * size // (FILTER_WAVES * policy.filter_blocks_per_sm * gpu.multiprocessors)
        )
        tile = sym_max(sym_min(even_share, policy.max_tile_bytes // item_bytes), MIN_TILE)
        capacity = _list_capacity(size, samples, is_leading, count, policy.tenths_of_margin)
        levels.append({"samples": samples, "capacity": capacity, "tile": tile, "tiles": ceil_div(size, tile)})
        size, item_bytes = capacity, 8
        if lists_leading:  # later levels look for the last of them alone
            is_leading, count = False, 1
    return levels


def prepare_run(problem: Selection, policy: Sampled, gpu: Gpu, lists_leading: bool) -> Launch:
    levels = _levels(problem, policy, gpu, lists_leading)
    first, count = (problem.count - 1, 1) if lists_leading else (problem.first, problem.count)
    threads = threads_for(levels[-1]["capacity"], 4, count)
    plan = Struct(
        count=len(levels),
        each=[Struct(**level) for level in (levels + levels[-1:] * MAX_LEVELS)[:MAX_LEVELS]],
        finish_threads=threads,
        lists_leading=lists_leading,
        tenths_of_margin=policy.tenths_of_margin,
    )
    run = entry_point(
        __file__,
        gpu,
        key_order(problem),
        query_shape(problem, first, count, threads),
        plan,
        variants=specialize_on(),
        **key_parameters(problem),
        kMaxLevels=MAX_LEVELS,
        kMaxThreads=MAX_THREADS,
        kSamplesPerThread=SAMPLES_PER_THREAD,
        kMaxSampleThreads=policy.max_samples // SAMPLES_PER_THREAD,
        kSlackDivisor=SLACK_DIVISOR,
        kFilterThreads=policy.filter_threads,
        kFilterBlocksPerSm=policy.filter_blocks_per_sm if problem.dtype.itemsize <= 4 else 3,
    )
    return with_scratch(run)


def prepare(problem: Selection, policy: Sampled, gpu: Gpu) -> Launch:
    run = prepare_run(problem, policy, gpu, lists_leading=False)
    return lambda input, ranks, offsets, values, indices: run(input, ranks, values, indices)
