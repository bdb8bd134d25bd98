"""The Python half of job.cuh."""

import math

import torch

from gpuprims.runtime.cuda import VECTOR_BYTES, divisor, pack
from gpuprims.runtime.unit import Parameter
from gpuprims.segment_reduce.case import Reduction
from gpuprims.segment_reduce.spread_case import Spread

MAX_STATE_BYTES = 32  # of one thread, which keeps several in registers


def _has_long_positions(case: Reduction) -> bool:
    return case.outer * case.length >= 2**31 - 1


def bytes_of_state(case: Reduction) -> int:
    is_pair = case.is_composite or case.multiplies_floats
    return 2 * max(case.accumulator.itemsize, 8 * _has_long_positions(case)) if is_pair else case.accumulator.itemsize


def vector_width(case: Reduction) -> int:
    """How many columns a thread can take at once."""
    return math.gcd(case.inner, VECTOR_BYTES // case.dtype.itemsize, MAX_STATE_BYTES // bytes_of_state(case))


def _operator(case: Reduction, of: str) -> str:
    count, is_max = "int64_t" if _has_long_positions(case) else "int", str(case.reduce.endswith("max")).lower()
    if case.gives_weight and case.reduce == "logsumexp":
        return f"WeighedLogSumExp<{of}, Out>"
    if case.multiplies_floats:
        return "ScaledProd<In>"
    if case.gives_positions or case.gives_weight:
        return f"{'CountedExtreme' if case.gives_weight else 'FirstExtreme'}<{of}, {count}, {is_max}>"
    names = {"logsumexp": "LogSumExp", "softmax": "SoftmaxStatistics"}
    return f"{names.get(case.operator, case.operator.capitalize())}<{of}>"


def job_types(case: Reduction, width: int) -> dict[str, Parameter]:
    is_float_sum = case.operator == "sum" and case.dtype.is_floating_point
    return {
        "In": case.dtype,
        "Out": case.outputs[0].dtype,
        "Accumulator": case.accumulator,
        "Scalar": _operator(case, "Accumulator"),
        "JoinScalar": _operator(case, "double" if is_float_sum else "Accumulator"),
        "kAverages": case.reduce == "mean",
        "kGivesPositions": case.gives_positions,
        "kGivesTwo": len(case.outputs) > 1,
        "kGathers": case.gathers,
        "kWidth": width,
    }


def pack_shape(case: Reduction) -> bytes:
    flags = (case.offset_dtype == torch.int64, case.checks_offsets, case.checks_indices)
    return pack(case.length, case.inner, case.segments, *flags)


def pack_outer(case: Reduction | Spread) -> bytes:
    """For flat_offsets.cuh."""
    slots = case.segments + 1
    return pack(case.outer, case.has_rows_of_offsets * slots, *divisor(slots, 64), *divisor(max(case.length, 1), 64))
