"""The Python half of params.cuh."""

from typing import Any

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import BOTH, Variants, divisor, entry_point
from gpuprims.runtime.problem import Launch, at_least_float32
from gpuprims.scan.associative import TupleScan
from gpuprims.scan.combine.cuda import operator_type, tuple_type
from gpuprims.scan.problem import Recurrence, Scan


def item_sizes(problem: Scan) -> list[int]:
    """The bytes of an item of the input and of the values, and then of the indices or the slopes if there are any."""
    others = [problem.slopes] if problem.slopes else problem.outputs[1:] * problem.operator.has_indices
    return [problem.item_bytes, problem.value_bytes, *(spec.dtype.itemsize for spec in others)]


def slope_classes(problem: Scan) -> tuple[bool, ...]:
    """The values that `slopes_vary` takes for slopes of any shape."""
    return BOTH if problem.slopes else (False,)


def operator_variant(problem: Scan, slopes_vary: bool, is_long: bool = False) -> dict[str, Parameter]:
    return {"Step": torch.int64 if is_long else torch.int32, "Operator": problem.operator_for(slopes_vary).cuda}


def _types(problem: Scan) -> dict[str, Any]:
    if isinstance(problem, TupleScan):
        item = tuple_type(problem.parts)
        unused = {"Slope": min(problem.parts, key=lambda dtype: dtype.itemsize), "Initial": torch.float32}
        return {"In": item, "Out": item, **unused, "Combine": operator_type(problem.program, problem.parts)}
    dtype = problem.outputs[0].dtype
    return {
        "In": problem.item_dtype,
        "Out": dtype,
        "Slope": problem.slopes.dtype if problem.slopes else dtype,
        "Initial": at_least_float32(problem.computed if isinstance(problem, Recurrence) else dtype),
    }


def scan_entry_point(
    module_file: str, problem: Scan, gpu: Gpu, *arguments: Struct, variants: Variants, **parameters: int
) -> Launch:
    """The kernel's `run`, given its Shape and then `arguments`."""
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
        variants=variants,
        **_types(problem),
        Accumulator=problem.accumulator,
        kExclusive=problem.exclusive,
        kReverse=problem.reverse,
        kAdjoint=problem.adjoint,
        kHasSlopes=problem.slopes is not None,
        **parameters,
    )
