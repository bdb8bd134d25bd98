"""The tables of samples, from which the other tests and the commands take their calls."""

import pytest
from forked import run_forked

import gpuprims
from gpuprims.runtime.dispatch.registry import REGISTRY
from gpuprims.runtime.samples import load_samples, sample_modules


def test_every_primitive_has_a_table():
    assert set(sample_modules()) == set(REGISTRY)


@pytest.mark.all_cases
@pytest.mark.parametrize("primitive", sorted(REGISTRY))
def test_every_public_function_has_a_sample(primitive):
    module = getattr(gpuprims, primitive)
    names = set(module.__all__) - {"Segments", "prepare_segments"}  # which give the arguments of other samples
    assert {sample.function for sample in load_samples(primitive)} == {getattr(module, name) for name in names}


def test_names_are_unique():
    names = [sample.name for sample in load_samples()]
    assert len(names) == len(set(names))


def test_importing_the_package_loads_no_samples():
    modules = run_forked("import sys, gpuprims; print(*sys.modules)").stdout.split()
    assert [name for name in modules if name.startswith("gpuprims") and name.endswith("samples")] == []
