"""Launches warp_rows.cu."""

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.cuda import entry_point, specialize
from gpuprims.runtime.problem import Launch
from gpuprims.select.cuda.queries import query_shape
from gpuprims.select.policy import WarpRows
from gpuprims.select.problem import Selection
from gpuprims.sort.cuda.items import key_order, key_parameters

LANE_ITEMS = (4, 8, 16)  # the lengths that sort_in_thread takes
MAX_LENGTH = WARP_SIZE * LANE_ITEMS[-1]


def declines(problem: Selection, policy: WarpRows, gpu: Gpu) -> str | None:
    min_length = policy.min_length if problem.is_leading else 1
    if not min_length <= problem.length <= MAX_LENGTH:
        return f"it takes rows of {min_length} to {MAX_LENGTH} items"
    if problem.count > min(policy.max_count, WARP_SIZE) or problem.first + problem.count > policy.max_rounds:
        return f"it selects up to {policy.max_count} of the first {policy.max_rounds} ranks"
    return None


def prepare(problem: Selection, policy: WarpRows, gpu: Gpu) -> Launch:
    lane_items = next((each for each in LANE_ITEMS if problem.length <= each * WARP_SIZE), LANE_ITEMS[-1])
    return entry_point(
        __file__,
        gpu,
        key_order(problem),
        query_shape(problem, problem.first, problem.count, WARP_SIZE),
        variants=specialize(lambda items: {"kLaneItems": items}, (lane_items,), [(each,) for each in LANE_ITEMS]),
        **key_parameters(problem),
        kThreads=policy.threads,
    )
