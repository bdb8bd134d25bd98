"""The Python half of job.cuh."""

import functools
from collections.abc import Callable
from typing import Any

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import divisor, entry_point, pack
from gpuprims.scan.case import Scan

_OPERATORS = {
    "sum": "Sum<Accumulator>",
    "prod": "Prod<Accumulator>",
    "cummax": "Extreme<Accumulator, Step, true>",
    "cummin": "Extreme<Accumulator, Step, false>",
    "lengths": "SumOfLengths<Out>",
    "affine": "Affine<Accumulator>",
}
_LOGSUMEXP_BY_SIZE = {2: "QuickLogSumExp", 4: "MonotoneLogSumExp", 8: "LogSumExp<double>"}


def _operator(case: Scan) -> str:
    if case.operator == "logsumexp":
        return _LOGSUMEXP_BY_SIZE[case.outputs[0].dtype.itemsize]
    if case.slopes and case.slopes.dtype.is_floating_point and case.slope_strides[1]:
        return "AffineOrStep<Accumulator>"
    return _OPERATORS[case.operator]


def item_sizes(case: Scan) -> list[int]:
    """The bytes that an item takes in each array that a kernel streams: the input, the outputs and the slopes."""
    slopes = [case.slopes] if case.slopes else []
    return [case.item_dtype.itemsize, *(spec.dtype.itemsize for spec in (*case.outputs, *slopes))]


def prepare_job(module_file: str, case: Scan, gpu: Gpu, **parameters: int) -> Callable[..., Any]:
    """The kernel's `run`, given its Shape."""
    dtype = case.outputs[0].dtype
    run = entry_point(
        module_file,
        gpu,
        In=case.item_dtype,
        Out=dtype,
        Slope=case.slopes.dtype if case.slopes else dtype,
        Initial=case.initial.dtype if case.initial else dtype,
        Accumulator=case.accumulator,
        Step=case.step_dtype,
        Operator=_operator(case),
        kExclusive=case.exclusive,
        kReverse=case.reverse,
        kAdjoint=case.adjoint,
        kHasSlopes=case.slopes is not None,
        kHasInitial=case.initial is not None,
        kHasIndices=len(case.outputs) > 1,
        **parameters,
    )
    shape = pack(
        case.outer,
        *divisor(case.length, 64),
        case.inner,
        case.input_rows,
        case.offset_count,
        case.offsets_are_wide,
        case.checks_lengths,
        *case.slope_strides,
    )
    return functools.partial(run, shape)
