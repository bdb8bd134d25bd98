"""Launches merge_path.cu."""

from gpuprims.runtime.architecture import SECTOR_BYTES, VECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.segment_reduce.cuda.params import (
    bytes_of_state,
    config_parameters,
    outer_struct,
    shape_struct,
    vector_width,
)
from gpuprims.segment_reduce.policy import MergePath
from gpuprims.segment_reduce.problem import Reduction, Softmax

MAX_STEPS = 31  # a thread's steps are the bits of one word
MIN_TILE_STEPS = 60  # with fewer, a tile's two partial results would be much of its traffic
MAX_FIX_UP_LANES = 16


def declines(problem: Reduction | Softmax, policy: MergePath, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Reduction, policy: MergePath, gpu: Gpu) -> Launch:
    width = vector_width(problem)
    vectors = problem.inner // width  # in a row
    access_bytes, state_bytes = width * problem.dtype.itemsize, width * bytes_of_state(problem)
    # Threads that wrote their own results would write partial sectors, so their states go through shared memory.
    splits_sectors = (
        problem.inner * problem.outputs[0].dtype.itemsize % SECTOR_BYTES != 0 and vectors <= policy.threads // 2
    )
    step_bytes = max(access_bytes, splits_sectors * state_bytes)
    # An odd number puts the threads of a warp in different banks.
    steps = min(policy.thread_bytes // step_bytes | 1, MAX_STEPS)
    # Whole rows are one range of memory, which loads as full vectors whatever their width.
    strip = min(policy.strip_bytes // access_bytes, policy.threads // 4)
    takes_whole_rows = vectors % strip != 0 and policy.threads // vectors * steps >= MIN_TILE_STEPS
    lanes = vectors if takes_whole_rows else ceil_div(vectors, ceil_div(vectors, strip))

    path = problem.outer * (problem.length + problem.segments.count + 1) - 1
    groups = policy.threads // lanes
    if path > groups * steps:  # a single tile stays whole, since it needs only one launch
        wanted = max(path * ceil_div(vectors, lanes) // (policy.min_tiles * gpu.multiprocessors), MIN_TILE_STEPS)
        groups = min(max(ceil_div(wanted, steps), groups // 8), groups)
    fix_up_lanes = min(next_power_of_two(vectors), MAX_FIX_UP_LANES)
    run = entry_point(
        __file__,
        gpu,
        shape_struct(problem),
        outer_struct(problem),
        Struct(4, lanes=lanes, groups=groups, fix_up_lane_bits=fix_up_lanes.bit_length() - 1),
        **config_parameters(problem, width),
        kHasOuter=problem.outer > 1,
        kThreads=policy.threads,
        kSteps=steps,
        kLanesDivideWarp=WARP_SIZE % lanes == 0,
        kIsOneLane=vectors == 1,
        kStagesStates=splits_sectors and lanes == vectors,
        kBlocksPerSm=policy.blocks_per_sm if state_bytes <= VECTOR_BYTES else policy.blocks_per_sm * 2 // 3,
    )
    return with_scratch(run)
