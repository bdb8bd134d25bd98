"""Chooses the constants and the sizes of sample_sort.cuh."""

import math
from pathlib import Path
from typing import NamedTuple

from gpuprims.runtime.architecture import KIB, SECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import entry_point, specialize
from gpuprims.runtime.dispatch.registry import policies_of
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.symbolic import isqrt, sym_max, sym_min
from gpuprims.sort.cuda import items
from gpuprims.sort.policy import SampleSort
from gpuprims.sort.problem import Sort

DIGITS = 256
MAX_BATCH = 8192  # buckets
BUCKET_BYTES = 14 * KIB  # about the scratch for each bucket of a batch: its splitter, its counts and its leaves
BATCH_MEMORY_FRACTION = 0.03  # of the keys' bytes
MIN_BLOCK_ITEMS = 1024
MAX_LEAVES = 40_000  # that two partition passes can safely make; well below 256^2
FIXED_SHARED_BYTES = 20 * KIB  # besides the items and counters; 1 KiB of it is the system's


class PartitionShape(NamedTuple):
    threads: int
    blocks_per_sm: int
    sector_items: int


class LeafLaunch(NamedTuple):
    threads: int = 0
    blocks: int = 0
    max_leaves: int = 0


def declines_count(problem: Sort, policy: SampleSort) -> str | None:
    return f"this policy is for up to {policy.max_items} items" if problem.keys.numel > policy.max_items else None


def fit_partition(problem: Sort, policy: SampleSort, gpu: Gpu, widths: items.Widths = items.NARROW) -> PartitionShape:
    """The nearest to the policy that fits, by a bound on PartitionPass::Storage. Each build asserts that it fits."""
    key_bytes, value_bytes = problem.dtype.itemsize, items.value_bytes(problem, widths)
    widest = max(key_bytes, value_bytes)
    fixed_bytes = FIXED_SHARED_BYTES + 7 * KIB * (widths.index_bytes == 8)  # 64-bit cursors take more

    def max_threads(wanted: int, blocks_per_sm: int, sector: int) -> int:
        room = (gpu.shared_bytes + KIB) // blocks_per_sm
        buffer_bytes = DIGITS * (sector * (key_bytes + (value_bytes or 1)) + 2 * (sector - 1) * widest)
        counter_bytes = 4 * DIGITS // WARP_SIZE * problem.has_values  # a stable partition counts for each warp
        thread_bytes = policy.thread_items * (widest + 1 / sector) + counter_bytes
        for_partition = int((room - fixed_bytes - buffer_bytes) / thread_bytes)
        for_leaves = (room - 2 * KIB) // items.block_sort_bytes(problem, widths)
        return min(wanted, for_partition, for_leaves) // WARP_SIZE * WARP_SIZE

    # For types under four bytes, whole sectors would cost more shared memory than they are worth.
    sector = SECTOR_BYTES // max(4, min(key_bytes, value_bytes or 8))
    for wanted, blocks_per_sm in ((policy.threads, policy.blocks_per_sm), (max(policy.threads, 512), 1)):
        if (threads := max_threads(wanted, blocks_per_sm, sector)) >= 320:
            return PartitionShape(threads, blocks_per_sm, sector)
    return PartitionShape(max_threads(512, 1, 4), 1, 4)


def _max_leaf_threads(problem: Sort, policy: SampleSort, gpu: Gpu, widths: items.Widths) -> int:
    return items.threads_that_fit(problem, policy.leaf_threads[1], gpu, widths, 128) if policy.leaf_threads else 0


def _plan_leaves(
    problem: Sort, policy: SampleSort, threads: int, large: int, blocks: int, gpu: Gpu
) -> tuple[int, LeafLaunch, LeafLaunch]:
    """The size of leaf that a partition aims for, and the launches for the small and the large deferred leaves."""
    count, thread_items = problem.keys.numel, items.ITEMS_PER_THREAD * policy.leaf_fill
    if policy.leaf_threads is None:
        return sym_min(ceil_div(count, blocks), int(threads * thread_items)), LeafLaunch(), LeafLaunch()
    needed = ceil_div(math.floor(problem.length / MAX_LEAVES / thread_items), 128) * 128
    small = sym_min(sym_max(policy.leaf_threads[0], needed), large)
    leaf_items = math.floor(small * thread_items)
    leaves = ceil_div(count, leaf_items)
    whole_segments = sym_min(problem.rows * problem.offset_count, count // items.ITEMS_PER_WARP)
    # One pass sorts whole rows of bytes, and leaves nothing.
    small_blocks = leaves + leaves // 16 + DIGITS if problem.dtype.itemsize > 1 or problem.offset_count else DIGITS
    return (
        leaf_items,
        LeafLaunch(small, blocks=small_blocks, max_leaves=2 * leaves + whole_segments + DIGITS),
        LeafLaunch(large, blocks=gpu.multiprocessors, max_leaves=leaves),
    )


def _max_batch(problem: Sort, threads: int, blocks: int, leaf_items: int) -> int:
    """A batch holds all the buckets that a first partition makes of a row, and more if that costs little memory."""
    count = problem.keys.numel
    affordable = math.floor(BATCH_MEMORY_FRACTION * count * problem.dtype.itemsize / BUCKET_BYTES)
    segments = problem.rows * (problem.offset_count + 1) if problem.length > items.ITEMS_PER_WARP else 0
    wanted = sym_max(affordable, sym_min(segments, 4 * blocks), isqrt(2 * count // leaf_items) + 8)
    return sym_min(wanted, count // (threads * items.ITEMS_PER_THREAD) + 1, MAX_BATCH)


def sample_sort_entry_point(
    module_file: str, problem: Sort, policy: SampleSort, gpu: Gpu, *arguments: int, narrows: bool = False
) -> Launch:
    """The file's `run`, which has been given its KeyOrder, its SampleSortSizes and then `arguments`."""

    def variant(policy: SampleSort, widths: items.Widths) -> dict[str, Parameter]:
        shape = fit_partition(problem, policy, gpu, widths)
        return {
            "Value": items.value_type(problem, widths),
            "Index": widths.index_type,
            "kThreads": shape.threads,
            "kBlocksPerSm": shape.blocks_per_sm,
            "kTileItemsPerThread": policy.thread_items,
            "kMaxSamples": policy.max_samples,
            "kSectorItems": shape.sector_items,
            "kMaxLeafThreads": _max_leaf_threads(problem, policy, gpu, widths),
        }

    widths = items.Widths.of(problem.keys.numel, problem.length)
    # Only sizes choose among the policies, so they share a unit.
    policies = [policy] if narrows else policies_of(f"sort.cuda.{Path(module_file).stem}", problem, gpu)
    classes = [
        (each, own) for each in policies for own in ((items.NARROW,) if each.max_items < 2**31 else items.ALL_WIDTHS)
    ]
    shape, large = fit_partition(problem, policy, gpu, widths), _max_leaf_threads(problem, policy, gpu, widths)
    blocks = sym_min(gpu.multiprocessors * shape.blocks_per_sm, ceil_div(problem.keys.numel, MIN_BLOCK_ITEMS))
    leaf_items, small_leaves, large_leaves = _plan_leaves(problem, policy, shape.threads, large, blocks, gpu)
    sizes = Struct(
        rows=problem.rows,
        length=problem.length,
        row_gap=(problem.key_strides[0] - problem.length) * (1 + narrows) % 2**64 if problem.rows > 1 else 0,
        blocks=blocks,
        max_batch=_max_batch(problem, shape.threads, blocks, leaf_items),
        leaf_items=leaf_items,
        deferred=[Struct(**launch._asdict()) for launch in (small_leaves, large_leaves)],
        has_wide_positions=items.has_wide_positions(problem),
    )
    return entry_point(
        module_file,
        gpu,
        items.key_order(problem),
        sizes,
        *arguments,
        variants=specialize(variant, (policy, widths), classes)._replace(are_slow=True),
        **items.item_parameters(problem),
        kNarrows=narrows,
        kDigits=DIGITS,
    )
