from contextlib import nullcontext

import pytest
from support import HAS_GPU, without_kernel


@pytest.fixture
def without_owners():
    """That CUDA kernel would take most inputs of these tests. It has a file of its own."""
    with without_kernel("segment_reduce.cuda.owners") if HAS_GPU else nullcontext():
        yield
