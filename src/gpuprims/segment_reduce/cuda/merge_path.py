"""Launches merge_path.cu."""

import functools

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.cuda import SECTOR_BYTES, VECTOR_BYTES, entry_point, pack, with_scratch
from gpuprims.segment_reduce.case import Reduction, Softmax
from gpuprims.segment_reduce.cuda.job import bytes_of_state, job_types, pack_outer, pack_shape, vector_width
from gpuprims.segment_reduce.policy import MergePath

MAX_STEPS = 31  # a thread's steps are the bits of one word
FEWEST_TILE_STEPS = 60  # with fewer, a tile's two open ends would be much of its bytes
MOST_JOIN_LANES = 16


def declines(case: Reduction | Softmax, policy: MergePath, gpu: Gpu) -> str | None:
    return None


def prepare(case: Reduction, policy: MergePath, gpu: Gpu) -> Launch:
    width, state_bytes = vector_width(case), bytes_of_state(case)
    unit_bytes, units, out_bytes = width * case.dtype.itemsize, case.inner // width, case.outputs[0].dtype.itemsize
    # Threads that wrote their own results would write parts of sectors.
    is_ragged = case.inner * out_bytes % SECTOR_BYTES != 0 and units <= policy.threads // 2
    step_bytes = max(unit_bytes, is_ragged * width * state_bytes)
    # An odd number puts the threads of a warp in different banks.
    steps = min(policy.thread_bytes // step_bytes | 1, MAX_STEPS)
    # Whole rows are one range of memory, which moves as vectors whatever their width.
    strip = min(policy.strip_bytes // unit_bytes, policy.threads // 4)
    takes_whole_rows = units % strip != 0 and policy.threads // units * steps >= FEWEST_TILE_STEPS
    lanes = units if takes_whole_rows else ceil_div(units, ceil_div(units, strip))
    run = entry_point(
        __file__,
        gpu,
        **job_types(case, width),
        kHasOuter=case.outer > 1,
        kThreads=policy.threads,
        kSteps=steps,
        kLanesFillWarps=lanes in (1, 2, 4, 8, 16, 32),
        kIsOneLane=units == 1,
        kStagesStates=is_ragged and lanes == units,
        kBlocks=policy.blocks if width * state_bytes <= VECTOR_BYTES else policy.blocks * 2 // 3,
    )
    join_lanes = min(next_power_of_two(units), MOST_JOIN_LANES)
    path = case.outer * (case.length + case.segments + 1) - 1
    groups = policy.threads // lanes
    if path > groups * steps:  # or else one launch does it all
        wanted = max(path * ceil_div(units, lanes) // (policy.least_tiles * gpu.multiprocessors), FEWEST_TILE_STEPS)
        groups = min(max(ceil_div(wanted, steps), groups // 8), groups)
    tiling = pack(lanes, groups, join_lanes.bit_length() - 1)
    return with_scratch(functools.partial(run, pack_shape(case), pack_outer(case), tiling))
