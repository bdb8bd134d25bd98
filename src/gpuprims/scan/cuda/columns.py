"""Launches columns.cu."""

import math

from gpuprims.runtime.architecture import VECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.scan.cuda.tiles import MAX_THREAD_ITEMS, prepare_tiles, thread_items
from gpuprims.scan.policy import Columns
from gpuprims.scan.problem import Scan


def declines(problem: Scan, policy: Columns, gpu: Gpu) -> str | None:
    return None


def _strip_columns(problem: Scan, policy: Columns) -> int:
    # Strips of uneven rows move item by item, where whole rows move as vectors.
    row_bytes = problem.inner * problem.item_dtype.itemsize
    is_one_strip = row_bytes % VECTOR_BYTES and row_bytes < policy.uneven_bytes and problem.inner <= policy.threads // 2
    if problem.inner <= WARP_SIZE or is_one_strip:
        return problem.inner
    # Each column of a tile has a look-back slot, so wide states take narrow strips, to keep the scratch small.
    size = problem.outputs[0].dtype.itemsize
    is_pair = problem.has_pair_state and not all(problem.slope_strides[1:])
    widest = min(policy.strip_bytes // size // (2 if is_pair else 1), WARP_SIZE)
    vector = math.gcd(problem.inner, VECTOR_BYTES // size)
    return ceil_div(problem.inner, ceil_div(problem.inner, widest) * vector) * vector


def prepare(problem: Scan, policy: Columns, gpu: Gpu) -> Launch:
    columns, items = _strip_columns(problem, policy), thread_items(problem, policy, gpu, policy.thread_bytes)
    # Where lanes are idle, the others take more rows. An odd number puts the groups of a warp in different banks.
    items = min(items * (4 * next_power_of_two(columns) // columns) // 4 | 1, MAX_THREAD_ITEMS - 1)
    groups = policy.threads // next_power_of_two(columns)
    fan_in = min(policy.block_fan_in // groups, policy.fan_in) // (2 if problem.has_pair_state else 1)
    fan_in = max(fan_in, policy.radix // groups, 1)
    return prepare_tiles(__file__, problem, policy, gpu, items, columns, fan_in, is_heavy=problem.has_pair_state)
