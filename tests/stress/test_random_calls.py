"""What can be known about the stress tests' calls without a GPU."""

import pytest
import torch
from random_calls import SIZES_THAT_REACH_EVERY_KERNEL, draw, random_cases, results_and_gradients
from support import registered_kernels
from torch.utils._pytree import tree_map_only

import gpuprims
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.runtime.dispatch.registry import REGISTRY
from gpuprims.runtime.problem import TensorSpec

each_primitive = pytest.mark.parametrize("primitive", sorted(REGISTRY))


@pytest.mark.all_cases
@each_primitive
def test_they_run_on_the_cpu(primitive):
    with gpuprims.use_backend("torch"):
        for sample, case in random_cases(primitive):
            for size in (2, 99):
                assert results_and_gradients(sample.function, draw(sample, case, size))


@pytest.mark.all_cases
@each_primitive
def test_they_reach_every_kernel(primitive):
    with dry_run(describe_gpu(*MODELS["sm_90"], 132)), gpuprims.record_calls() as calls:
        for sample, case in random_cases(primitive):
            for size in SIZES_THAT_REACH_EVERY_KERNEL:
                keywords = tree_map_only(
                    torch.Tensor, lambda x: TensorSpec.of(x).empty(torch.device("meta")), draw(sample, case, size)
                )
                for backend in ("cuda", "triton"):
                    with gpuprims.use_backend(backend):
                        results_and_gradients(sample.function, keywords)
    assert set(registered_kernels(primitive)) <= {call.kernel for call in calls}
