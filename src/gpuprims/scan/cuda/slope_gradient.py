"""Launches slope_gradient.cu."""

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import sym_min
from gpuprims.scan.policy import Flat
from gpuprims.scan.slope_gradient import SlopeGradient

THREAD_TERMS = 4  # which a thread loads at once


def declines(problem: SlopeGradient, policy: Flat, gpu: Gpu) -> str | None:
    return None


def prepare(problem: SlopeGradient, policy: Flat, gpu: Gpu) -> Launch:
    wanted_terms = next_power_of_two(ceil_div(sym_min(problem.terms, problem.chunk), THREAD_TERMS))
    widest = next_power_of_two(problem.columns)
    term_lanes = sym_min(wanted_terms, policy.threads // sym_min(widest, WARP_SIZE))
    column_lanes = sym_min(widest, policy.threads // term_lanes)
    sizes = Struct(
        blocks=problem.blocks,
        terms=problem.terms,
        columns=problem.columns,
        chunk=problem.chunk,
        chunks=problem.chunks,
        strips=ceil_div(problem.columns, column_lanes),
        term_bits=term_lanes.bit_length() - 1,
        column_bits=column_lanes.bit_length() - 1,
        inner=divisor(problem.inner),
        length=divisor(problem.length),
        is_reversed=problem.reverse,
    )
    return entry_point(__file__, gpu, sizes, Item=problem.dtype, Wide=problem.outputs[0].dtype, kThreads=policy.threads)
