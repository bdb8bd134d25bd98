"""Launches weight_gradients.cu."""

from gpuprims.runtime.architecture import VECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point, specialize
from gpuprims.runtime.problem import Launch, next_power_of_two, powers_of_two_up_to
from gpuprims.runtime.symbolic import gcd, pin, sym_max, sym_min
from gpuprims.segment_reduce.cuda.params import is_wide
from gpuprims.segment_reduce.item_gradients import WeightGradients
from gpuprims.segment_reduce.policy import Dots

LINE_LANES = 8  # whose vectors make one cache line


def declines(problem: WeightGradients, policy: Dots, gpu: Gpu) -> str | None:
    return None


def prepare(problem: WeightGradients, policy: Dots, gpu: Gpu) -> Launch:
    scale, centre, data, _, indices, gather = problem.inputs
    assert scale is not None and data is not None  # noqa: PT018
    widest = VECTOR_BYTES // scale.dtype.itemsize
    width = pin(gcd(problem.head_columns, widest))
    vectors = next_power_of_two(problem.head_columns // width)
    lanes = sym_min(vectors, sym_max(vectors // policy.lane_vectors, LINE_LANES), WARP_SIZE)
    shape = Struct(
        outer=problem.outer,
        items=problem.items,
        segments=problem.segments,
        rows=problem.rows,
        columns=problem.heads * problem.head_columns,
        head_columns=problem.head_columns,
        lane_bits=lanes.bit_length() - 1,
        indices_are_wide=is_wide(indices),
        gather_is_wide=is_wide(gather),
        by_heads=divisor(problem.heads),
    )
    return entry_point(
        __file__,
        gpu,
        shape,
        variants=specialize(lambda width: {"kWidth": width}, (width,), zip(powers_of_two_up_to(widest))),
        Item=data.dtype,
        Scale=scale.dtype,
        Centre=data.dtype,
        Accumulator=problem.outputs[0].dtype,
        Formula=problem.formula.cuda,
        kHasCentre=centre is not None,
        kThreads=policy.threads,
    )
