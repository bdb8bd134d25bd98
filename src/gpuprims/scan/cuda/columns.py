"""Launches columns.cu."""

import math

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.cuda import VECTOR_BYTES, WARP_SIZE
from gpuprims.scan.case import Scan
from gpuprims.scan.cuda.tiles import MAX_THREAD_ITEMS, prepare_tiles, thread_items
from gpuprims.scan.policy import Columns


def declines(case: Scan, policy: Columns, gpu: Gpu) -> str | None:
    return None


def _strip_columns(case: Scan, policy: Columns) -> int:
    # Strips of uneven rows move item by item, where whole rows move as vectors.
    row_bytes = case.inner * case.item_dtype.itemsize
    is_one_strip = row_bytes % VECTOR_BYTES and row_bytes < policy.uneven_bytes and case.inner <= policy.threads // 2
    if case.inner <= WARP_SIZE or is_one_strip:
        return case.inner
    # Each column of a tile has a slot in the tree, so wide states take narrow strips, to keep the scratch small.
    size = case.outputs[0].dtype.itemsize
    is_pair = case.has_pair_state and not all(case.slope_strides[1:])
    widest = min(policy.strip_bytes // size // (2 if is_pair else 1), WARP_SIZE)
    vector = math.gcd(case.inner, VECTOR_BYTES // size)
    return ceil_div(case.inner, ceil_div(case.inner, widest) * vector) * vector


def prepare(case: Scan, policy: Columns, gpu: Gpu) -> Launch:
    columns, items = _strip_columns(case, policy), thread_items(case, policy, gpu, policy.thread_bytes)
    # Where lanes are idle, the others take more rows. An odd number puts the groups of a warp in different banks.
    items = min(items * (4 * next_power_of_two(columns) // columns) // 4 | 1, MAX_THREAD_ITEMS - 1)
    groups = policy.threads // next_power_of_two(columns)
    fan_in = max(
        min(policy.reach // groups, policy.fan_in) // (2 if case.has_pair_state else 1), policy.radix // groups, 1
    )
    return prepare_tiles(__file__, case, policy, gpu, items, columns, fan_in, is_heavy=case.has_pair_state)
