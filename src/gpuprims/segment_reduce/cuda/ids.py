"""Launches ids.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import entry_point
from gpuprims.runtime.problem import Launch
from gpuprims.segment_reduce.cuda.params import is_wide
from gpuprims.segment_reduce.ids import Screening


def declines(problem: Screening, policy: None, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Screening, policy: None, gpu: Gpu) -> Launch:
    """Given None for its output, the launch only checks."""
    shape = Struct(
        count=problem.outputs[0].numel,
        limit=problem.limit,
        ignores=problem.ignore_index is not None,
        checks=not problem.unsafe,
        are_of_gather=problem.name == "gather",
        input_is_wide=is_wide(problem.inputs[0]),
        output_is_wide=is_wide(problem.outputs[0]),
    )
    return entry_point(__file__, gpu, shape, problem.ignore_index or 0)
