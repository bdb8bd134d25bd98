"""Launches direct.cu."""

import torch

from gpuprims.runtime.architecture import SECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import BOTH, divisor, entry_point, specialize
from gpuprims.runtime.problem import Launch, powers_of_two_up_to
from gpuprims.runtime.symbolic import pin, sym_max
from gpuprims.segment_reduce.cuda.params import (
    MAX_COLUMNS,
    config_parameters,
    config_variant,
    item_struct,
    max_width,
    outer_struct,
    shape_struct,
    vector_width,
    weighting,
)
from gpuprims.segment_reduce.empty_segments import after_filling
from gpuprims.segment_reduce.policy import FewIndices, ShortAxis, Small
from gpuprims.segment_reduce.problem import Reduction, Softmax, reduction_of

MAX_SERIAL_LENGTH = 64  # one chunk of chunking.cuh
MAX_LENGTH = WARP_SIZE * MAX_SERIAL_LENGTH
INDICES_AT_ONCE = 8 * WARP_SIZE


def _slots(problem: Reduction, policy: FewIndices | Small | ShortAxis) -> int:
    return sym_max(problem.length, 1) if isinstance(policy, FewIndices) else problem.segments.count


def declines(problem: Reduction | Softmax, policy: FewIndices | Small | ShortAxis, gpu: Gpu) -> str | None:
    problem = reduction_of(problem)
    if problem.length > (limit := min(policy.max_length, MAX_LENGTH)):
        return f"there are more than {limit} items"
    if problem.inner > MAX_COLUMNS:
        return "it takes fewer than 2^29 columns"
    if isinstance(policy, FewIndices):
        # A warp takes a whole step, however few the indices are.
        comparisons = problem.outer * _slots(problem, policy) * problem.inner * (problem.length + INDICES_AT_ONCE)
        limit = policy.max_comparisons + policy.comparisons_per_segment * problem.segments.count
        return None if comparisons <= limit else "grouping the indices would be less work"
    if isinstance(policy, ShortAxis):
        needs_chunks = problem.dtype == torch.float32 or (problem.dtype.is_floating_point and problem.has_wide_rows)
        if problem.operator.drifts and needs_chunks and problem.length > MAX_SERIAL_LENGTH:
            return "a sum of this length is taken in chunks"
        row_bytes = problem.inner * problem.dtype.itemsize
        threads = problem.segments.count * problem.inner // vector_width(problem)
        are_near = row_bytes >= SECTOR_BYTES or problem.length * row_bytes <= policy.max_stride_bytes * threads
        return None if are_near else "neighbouring threads would read far apart"
    columns = problem.outer * problem.inner
    is_small = problem.length * columns <= policy.max_items
    return None if is_small and (problem.segments.count + 1) * columns <= policy.max_results else "it is not small"


def prepare(problem: Reduction, policy: FewIndices | Small | ShortAxis, gpu: Gpu) -> Launch:
    def variant(lanes: int, width: int, reads_indices: bool) -> dict[str, Parameter]:
        return {**config_variant(problem, width), "kLanes": lanes, "kReadsIndices": reads_indices}

    classes = [(1, width, False) for width in powers_of_two_up_to(max_width(problem))]
    classes += [(WARP_SIZE, 1, reads_indices) for reads_indices in BOTH]
    lanes, width = (1, pin(vector_width(problem))) if isinstance(policy, ShortAxis) else (WARP_SIZE, 1)
    reads_indices = isinstance(policy, FewIndices)
    run = entry_point(
        __file__,
        gpu,
        shape_struct(problem, problem.segments.indices if reads_indices else None),
        item_struct(problem),
        outer_struct(problem),
        Struct(by_vectors=divisor(problem.inner // width), by_slots=divisor(_slots(problem, policy))),
        variants=specialize(variant, (lanes, width, reads_indices), classes),
        **config_parameters(problem),
        kWeighting=weighting(problem),
        kIndicesAtOnce=INDICES_AT_ONCE,
        kMaxSerialLength=MAX_SERIAL_LENGTH,
        kMaxLength=MAX_LENGTH,
    )
    return after_filling(run, problem.fills) if reads_indices else problem.by_offsets(run)
