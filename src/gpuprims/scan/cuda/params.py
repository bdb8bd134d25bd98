"""The Python half of params.cuh."""

from collections.abc import Callable
from typing import Any

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point
from gpuprims.scan.problem import Scan


def item_sizes(problem: Scan) -> list[int]:
    """The bytes that an item takes in each array that a kernel streams: the input, the outputs and the slopes."""
    slopes = [problem.slopes] if problem.slopes else []
    return [problem.item_dtype.itemsize, *(spec.dtype.itemsize for spec in (*problem.outputs, *slopes))]


def scan_entry_point(
    module_file: str, problem: Scan, gpu: Gpu, *arguments: Struct, **parameters: int
) -> Callable[..., Any]:
    """The kernel's `run`, given its Shape and then `arguments`."""
    dtype = problem.outputs[0].dtype
    shape = Struct(
        outer=problem.outer,
        length=divisor(problem.length),
        inner=problem.inner,
        input_rows=problem.input_rows,
        offset_count=problem.offset_count,
        offsets_are_wide=problem.offsets_are_wide,
        checks_lengths=problem.checks_lengths,
        slope_strides=problem.slope_strides,
    )
    return entry_point(
        module_file,
        gpu,
        shape,
        *arguments,
        In=problem.item_dtype,
        Out=dtype,
        Slope=problem.slopes.dtype if problem.slopes else dtype,
        Initial=problem.initial.dtype if problem.initial else dtype,
        Accumulator=problem.accumulator,
        Step=problem.step_dtype,
        Operator=problem.operator.cuda,
        kExclusive=problem.exclusive,
        kReverse=problem.reverse,
        kAdjoint=problem.adjoint,
        kHasSlopes=problem.slopes is not None,
        kHasInitial=problem.initial is not None,
        **parameters,
    )
