"""Launches columns.cu."""

from gpuprims.runtime.architecture import VECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import gcd, opaque
from gpuprims.scan.cuda.tiles import MAX_THREAD_ITEMS, TileShape, prepare_tiles, thread_items
from gpuprims.scan.policy import Columns
from gpuprims.scan.problem import Scan


def declines(problem: Scan, policy: Columns, gpu: Gpu) -> str | None:
    return None


def _max_columns(problem: Scan, policy: Columns) -> int:
    return max(min((policy.uneven_bytes - 1) // problem.item_bytes, policy.threads // 2), WARP_SIZE)


def _strip_columns(problem: Scan, policy: Columns) -> int:
    # Strips of uneven rows move item by item, where whole rows move as vectors.
    row_bytes = problem.inner * problem.array_sizes[0]
    if problem.inner <= WARP_SIZE or (
        problem.inner <= _max_columns(problem, policy) and row_bytes % VECTOR_BYTES and not problem.is_long
    ):
        return problem.inner
    # Each column of a tile has a look-back slot, so wide states take narrow strips, to keep the scratch small.
    size = problem.outputs[0].dtype.itemsize
    is_pair = problem.has_pair_state and not all(problem.slope_strides[1:])
    widest = min(policy.strip_bytes // size // (2 if is_pair else 1), WARP_SIZE)
    vector = gcd(problem.inner, VECTOR_BYTES // size)
    return ceil_div(problem.inner, ceil_div(problem.inner, widest) * vector) * vector


@opaque
def _widest_of_class(columns: int) -> int:
    """A class of strips has one number of lanes, and as many of them idle, in quarters of those that are not."""
    lanes = next_power_of_two(columns)
    return 4 * lanes // (4 * lanes // columns)


def prepare(problem: Scan, policy: Columns, gpu: Gpu) -> Launch:
    def shape_of(slopes_vary: bool, columns: int) -> TileShape:
        items, lanes = thread_items(problem, slopes_vary, policy, gpu, policy.thread_bytes), next_power_of_two(columns)
        # Where lanes are idle, the others take more rows. An odd number puts the groups of a warp in different banks.
        items = min(items * (4 * lanes // columns) // 4 | 1, MAX_THREAD_ITEMS - 1)
        groups = policy.threads // lanes
        fan_in = min(policy.block_fan_in // groups, policy.fan_in) // (2 if problem.has_pair_state else 1)
        return TileShape(items, columns, max(fan_in, policy.radix // groups, 1))

    columns = _strip_columns(problem, policy)
    # A full warp comes first, since its variant takes every narrower strip too.
    classes = list(dict.fromkeys(map(_widest_of_class, (WARP_SIZE, *range(1, _max_columns(problem, policy) + 1)))))
    size_class = _widest_of_class(columns)
    return prepare_tiles(__file__, problem, policy, gpu, columns, shape_of, size_class, classes, problem.has_pair_state)
