import tempfile

import pytest
from toy_kernel import GPU, SOURCE

from gpuprims.runtime.compiler.spec import BuildSpec


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (tmp_path / "times.cu").write_text(SOURCE)
    monkeypatch.setenv("GPUPRIMS_CACHE_DIR", str(tmp_path / "the cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # for logs, and the folders of killed builders
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "the cache"


@pytest.fixture
def spec(cache):
    return BuildSpec(cache.parent / "times.cu", (("kFactor", 3),), GPU)
