"""The Python half of params.cuh and flat_offsets.cuh."""

import math

import torch

from gpuprims.runtime.architecture import VECTOR_BYTES
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor
from gpuprims.segment_reduce.problem import Reduction, SegmentedProblem
from gpuprims.segment_reduce.segments import offsets_spec

MAX_STATE_BYTES = 32  # for one vector of columns; a thread keeps several such states in registers


def _index_dtype(problem: Reduction) -> torch.dtype:
    """A state of one part holds no index, so it needs no second build."""
    is_long = problem.operator.state_parts > 1 and problem.outer * problem.length >= 2**31 - 1
    return torch.int64 if is_long else torch.int32


def bytes_of_state(problem: Reduction) -> int:
    return problem.operator.state_parts * max(problem.accumulator.itemsize, _index_dtype(problem).itemsize)


def vector_width(problem: Reduction) -> int:
    """How many columns a thread can take at once."""
    return math.gcd(problem.inner, VECTOR_BYTES // problem.dtype.itemsize, MAX_STATE_BYTES // bytes_of_state(problem))


def config_parameters(problem: Reduction, width: int) -> dict[str, Parameter]:
    """For ReduceConfig."""
    operator = problem.operator
    widens = operator.widens_long_runs and problem.dtype.is_floating_point
    return {
        "In": problem.dtype,
        "Out": problem.outputs[0].dtype,
        "Accumulator": problem.accumulator,
        "Index": _index_dtype(problem),
        "Operator": operator.cuda,
        "WideOperator": operator.cuda_over("double") if widens else operator.cuda,
        "kEpilogue": f"Epilogue::{operator.epilogue.value}",
        "kWidth": width,
        "kGathers": problem.gathers,
    }


def shape_struct(problem: Reduction) -> Struct:
    segments = problem.segments
    return Struct(
        rows=problem.length,
        columns=problem.inner,
        segments=segments.count,
        offsets_are_wide=offsets_spec(segments).dtype == torch.int64,
        checks_offsets=segments.checks_offsets,
        checks_indices=segments.checks_indices,
    )


def outer_struct(problem: SegmentedProblem) -> Struct:
    slots = problem.segments.count + 1
    return Struct(
        count=problem.outer,
        pitch=slots if problem.has_rows_of_offsets else 0,
        by_slots=divisor(slots),
        by_length=divisor(max(problem.length, 1)),
    )
