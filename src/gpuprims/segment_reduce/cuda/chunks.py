"""Launches chunks.cu, and tiles the other kernel that is built on chunks.cuh."""

from gpuprims.runtime.architecture import VECTOR_BYTES, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point, specialize, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, powers_of_two_up_to
from gpuprims.runtime.symbolic import pin, sym_max, sym_min
from gpuprims.segment_reduce.cuda.params import (
    MAX_COLUMNS,
    bytes_of_state,
    config_parameters,
    config_variant,
    item_struct,
    max_width,
    shape_struct,
    vector_width,
    weighting,
)
from gpuprims.segment_reduce.policy import Chunks
from gpuprims.segment_reduce.problem import Reduction, Softmax, reduction_of

MAX_THREAD_STEPS = 16  # of a tile; each takes six bytes of shared memory from the L1 cache
MIN_SHARE = 8
WORD_BYTES, MAX_RAGGED_WIDTH = 4, 4
JOIN_GRID_PER_SM = 8  # blocks, which stride over the work


def declines(problem: Reduction | Softmax, policy: Chunks, gpu: Gpu) -> str | None:
    problem = reduction_of(problem)
    gathers = problem.gather or problem.order
    fits = problem.inner <= MAX_COLUMNS and (not gathers or problem.rows <= 2**32)
    return None if fits else "it takes fewer than 2^29 columns, and gathers from at most 2^32 rows"


def tiling_struct(problem: Reduction, policy: Chunks, gpu: Gpu, width: int, item_bytes: int) -> Struct:
    batches = problem.outer if problem.has_rows_of_offsets else 1
    row_vectors = ceil_div(problem.inner, width)
    vectors = row_vectors if problem.has_rows_of_offsets else problem.outer * row_vectors
    strip_bytes = policy.strip_bytes * (2 if 2 * policy.strip_bytes * problem.rows <= policy.cached_bytes else 1)
    strips = ceil_div(vectors, min(strip_bytes // (width * item_bytes), policy.threads // 4))
    lanes = ceil_div(vectors, strips)
    groups, path = policy.threads // lanes, problem.length + problem.segments.count
    wanted = batches * strips * path // (policy.min_tiles * gpu.multiprocessors)
    return Struct(
        batches=batches,
        vectors=vectors,
        lanes=lanes,
        tile_steps=sym_min(
            sym_max(wanted, groups * MIN_SHARE), groups * policy.share, MAX_THREAD_STEPS * policy.threads
        ),
        finishes_strips_in_turn=policy.finishes_strips_in_turn,
        join_blocks=JOIN_GRID_PER_SM * gpu.multiprocessors,
        by_vectors=divisor(vectors),
        by_row_vectors=divisor(row_vectors),
    )


def prepare(problem: Reduction, policy: Chunks, gpu: Gpu) -> Launch:
    def variant(width: int, is_long: bool, is_ragged: bool) -> dict[str, Parameter]:
        is_light = width * bytes_of_state(problem, is_long) <= VECTOR_BYTES and not (problem.weights or is_ragged)
        return {
            **config_variant(problem, width, is_long),
            "kIsRagged": is_ragged,
            "kAtOnce": 16 if width * problem.dtype.itemsize <= WORD_BYTES and not is_ragged else 8,
            "kBlocksPerSm": policy.blocks_per_sm if is_light else max(policy.blocks_per_sm * 3 // 4, 1),
        }

    # A state of one part holds no index. For the others 2^31 items are rare, so they take one variant.
    holds_index = problem.operator.state_parts > 1
    ragged_width = min(max_width(problem), MAX_RAGGED_WIDTH)
    classes = [(width, False, False) for width in powers_of_two_up_to(max_width(problem))]
    classes += [(ragged_width, False, True)] + [(1, True, False)] * holds_index
    is_long = bool(holds_index and problem.length >= 2**31 - 1)
    width = 1 if is_long else pin(vector_width(problem))
    # With a word or less for each thread, the work for each row would outweigh its loads.
    is_narrow = width < ragged_width and width * problem.dtype.itemsize <= WORD_BYTES
    is_ragged = bool(is_narrow and not is_long and problem.has_wide_rows and problem.heads == 1)
    width = ragged_width if is_ragged else width
    run = entry_point(
        __file__,
        gpu,
        shape_struct(problem),
        item_struct(problem),
        tiling_struct(problem, policy, gpu, width, problem.dtype.itemsize),
        variants=specialize(variant, (width, is_long, is_ragged), classes),
        **config_parameters(problem),
        kWeighting=weighting(problem),
        kThreads=policy.threads,
    )
    return problem.by_offsets(with_scratch(run))
