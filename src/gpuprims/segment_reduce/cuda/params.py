"""The Python half of params.cuh, items.cuh and flat_offsets.cuh."""

import math

import torch

from gpuprims.runtime.architecture import VECTOR_BYTES
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor
from gpuprims.runtime.problem import TensorSpec
from gpuprims.runtime.symbolic import gcd
from gpuprims.segment_reduce.boundaries import offsets_spec
from gpuprims.segment_reduce.problem import Reduction, SegmentedProblem

MAX_COLUMNS = 2**29 - 1  # so that a row of any dtype has a 32-bit number of bytes
MAX_STATE_BYTES = 32  # for one vector of columns; a thread keeps several such states in registers


def is_wide(ids: TensorSpec | None) -> bool:
    return ids is not None and ids.dtype == torch.int64


def bytes_of_state(problem: Reduction, is_long: bool = False) -> int:
    return problem.operator.state_parts * max(problem.accumulator.itemsize, 8 if is_long else 4)


def max_width(problem: Reduction) -> int:
    return math.gcd(VECTOR_BYTES // problem.dtype.itemsize, MAX_STATE_BYTES // bytes_of_state(problem))


def vector_width(problem: Reduction) -> int:
    """How many columns a thread can take at once. They share one weight."""
    return gcd(problem.inner // problem.heads, max_width(problem))


def config_parameters(problem: Reduction) -> dict[str, Parameter]:
    """For ReduceConfig."""
    return {
        "In": problem.dtype,
        "Out": problem.outputs[0].dtype,
        "Accumulator": problem.accumulator,
        "kEpilogue": f"Epilogue::{problem.operator.epilogue.value}",
    }


def config_variant(problem: Reduction, width: int, is_long: bool = False) -> dict[str, Parameter]:
    """The rest of them. Some operators name Index, so they come after it."""
    operator = problem.operator
    widens = operator.widens_long_runs and problem.dtype.is_floating_point
    return {
        "Index": torch.int64 if is_long else torch.int32,
        "Operator": operator.cuda,
        "WideOperator": operator.cuda_over("double") if widens else operator.cuda,
        "kWidth": width,
    }


def shape_struct(problem: Reduction, boundaries: TensorSpec | None = None) -> Struct:
    """For a kernel that reads the offsets, or else these boundaries."""
    segments = problem.segments
    return Struct(
        rows=problem.length,
        columns=problem.inner,
        segments=segments.count,
        offsets_are_wide=is_wide(boundaries or offsets_spec(segments)),
        order_is_wide=is_wide(problem.order),
        checks_offsets=segments.checks_offsets,
        checks_indices=segments.checks_indices,
        fills=problem.fills,
    )


def item_struct(problem: Reduction) -> Struct:
    return Struct(
        data_rows=problem.rows,
        gather_is_wide=is_wide(problem.gather or problem.order),
        checks_gather=problem.checks_gather,
        heads=problem.heads,
        by_head_columns=divisor(problem.inner // problem.heads),
    )


def weighting(problem: Reduction) -> str:
    kind = "kNone" if problem.weights is None else "kRounded" if problem.operator.compares_items else "kExact"
    return f"Weighting::{kind}"


def outer_struct(problem: SegmentedProblem) -> Struct:
    slots = problem.segments.count + 1
    return Struct(
        count=problem.outer,
        pitch=slots if problem.has_rows_of_offsets else 0,
        by_slots=divisor(slots),
        by_length=divisor(max(problem.length, 1)),
    )
