"""Launches row_gradients.cu."""

from gpuprims.runtime.architecture import VECTOR_BYTES, Gpu
from gpuprims.runtime.cuda import entry_point, specialize, with_scratch
from gpuprims.runtime.problem import Launch, powers_of_two_up_to
from gpuprims.runtime.symbolic import gcd, pin
from gpuprims.segment_reduce.cuda import chunks
from gpuprims.segment_reduce.cuda.params import config_parameters, config_variant, item_struct, shape_struct
from gpuprims.segment_reduce.item_gradients import RowGradients
from gpuprims.segment_reduce.policy import Chunks

AT_ONCE = 4  # items, each of which is three loads

declines = chunks.declines


def prepare(problem: RowGradients, policy: Chunks, gpu: Gpu) -> Launch:
    centre = problem.inputs[1]
    assert centre is not None
    item_bytes = max(problem.accumulator.itemsize, centre.dtype.itemsize)
    widest = VECTOR_BYTES // item_bytes
    width = pin(gcd(problem.inner // problem.heads, widest))
    run = entry_point(
        __file__,
        gpu,
        shape_struct(problem),
        item_struct(problem),
        chunks.tiling_struct(problem, policy, gpu, width, item_bytes),
        variants=specialize(lambda width: config_variant(problem, width), (width,), zip(powers_of_two_up_to(widest))),
        **config_parameters(problem),
        Centre=centre.dtype,
        Wide=problem.formula.arithmetic(problem.dtype),
        Item=problem.dtype,
        Formula=problem.formula.cuda,
        kHasWeights=problem.weights is not None,
        kAtOnce=AT_ONCE,
        kThreads=policy.threads,
        kBlocksPerSm=max(policy.blocks_per_sm * 3 // 4, 1),
    )
    launch = with_scratch(run)
    return problem.by_offsets(lambda values, *others: launch(*values, *others))
