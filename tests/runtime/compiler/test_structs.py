"""Structs that Python fills, against their declarations in C++."""

import pytest
import torch

from gpuprims.runtime import cuda
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.fallback import BuildError
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.dispatch.preparation import Preparation, preparing

SOURCE = """#include <gpuprims/binding.cuh>
struct Shape {
  int64_t rows, columns;
  struct { uint32_t low, high; } ranges[2];
};
gpuprims::Status run(cudaStream_t, int64_t scale, const Shape& shape) {
  return {cudaSuccess, scale * (shape.rows - shape.columns) + shape.ranges[1].low};
}
"""


@pytest.fixture
def entry_point(tmp_path, monkeypatch):
    (tmp_path / "shape.cu").write_text(SOURCE)
    monkeypatch.setenv("GPUPRIMS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cuda, "stream_getter", lambda gpu: int)

    def build_and_bind(shape):
        arguments = (str(tmp_path / "shape.py"), Gpu("sm_90", 90, 0, 1), 10, shape)
        with preparing(preparation := Preparation(torch.device("cpu"), "cuda")):
            cuda.entry_point(*arguments)
            cache.load(*preparation.builds)
            return cuda.entry_point(*arguments)

    return build_and_bind


def test_a_struct_arrives_field_by_field(entry_point):
    ranges = [Struct(4, low=1, high=2), Struct(4, low=3, high=2**32 - 1)]
    assert entry_point(Struct(rows=5, columns=2**64 - 2, ranges=ranges))() == 73


def test_swapped_fields_of_one_size_do_not_compile(entry_point):
    with pytest.raises(BuildError, match=r"the offset of Argument2\.ranges\[0\]\.high"):
        entry_point(Struct(rows=5, columns=2, ranges=[Struct(4, high=2, low=1)] * 2))
