"""The Python half of tiles.cuh."""

from gpuprims.runtime.architecture import VECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two, previous_power_of_two
from gpuprims.scan.cuda.params import item_sizes, scan_entry_point
from gpuprims.scan.policy import Tiles
from gpuprims.scan.problem import Scan

MAX_THREAD_ITEMS = 64  # a thread's head flags are the bits of one word


def stages_slopes(problem: Scan) -> bool:
    return problem.slope_strides[1] != 0


def staged_bytes(problem: Scan) -> int:
    """The shared memory that one item takes. An output as wide as the input replaces it."""
    read, written, *others = item_sizes(problem)
    return read + written * (written != read) + sum(others) * (problem.slopes is None or stages_slopes(problem))


def thread_items(problem: Scan, policy: Tiles, gpu: Gpu, input_bytes: int) -> int:
    """The power of two that holds `input_bytes` of input, or the largest that fits shared memory."""
    max_bytes = min(policy.max_thread_bytes, gpu.shared_bytes // 2 // policy.threads)
    fitting = previous_power_of_two(max_bytes // staged_bytes(problem))
    return min(input_bytes // problem.item_dtype.itemsize, fitting, MAX_THREAD_ITEMS)


def prepare_tiles(
    module_file: str, problem: Scan, policy: Tiles, gpu: Gpu, items: int, columns: int, fan_in: int, is_heavy: bool
) -> Launch:
    """Each thread takes `items` rows of one column, and each tile `columns` columns; see lookback.cuh for `fan_in`."""
    lanes = next_power_of_two(columns)
    groups = policy.threads // lanes
    tile_items = groups * items * columns
    # A look-back tree of one level spares each tile the wait for a parent.
    widest = groups * fan_in
    radix = widest if ceil_div(problem.outer * problem.length, groups * items) <= widest else min(widest, policy.radix)
    read = problem.item_dtype.itemsize + (problem.slopes.dtype.itemsize if problem.slopes else 0)
    # The bytes moved for the rows of one tile, across all strips.
    traffic = groups * items * problem.inner * (read + sum(item_sizes(problem)))
    has_even_strips = problem.inner <= policy.prefetch_columns and problem.inner * read % VECTOR_BYTES == 0
    tiling = Struct(
        lane_bits=lanes.bit_length() - 1,
        strip_columns=columns,
        radix_bits=radix.bit_length() - 1,
        tiles_ahead=policy.prefetch_bytes // traffic if columns == problem.inner or has_even_strips else 0,
        line_heads=sum(1 << item for item in range(0, items, problem.length)),
    )
    fitting = gpu.shared_bytes // (tile_items * staged_bytes(problem))
    run = scan_entry_point(
        module_file,
        problem,
        gpu,
        tiling,
        kThreads=policy.threads,
        kItems=items,
        kBlocks=min(policy.heavy_blocks_per_sm if is_heavy else policy.blocks_per_sm, fitting),
        kSpan=max(lanes, WARP_SIZE),
        kFanIn=fan_in,
        kStagesSlopes=stages_slopes(problem),
    )
    return with_scratch(run)
