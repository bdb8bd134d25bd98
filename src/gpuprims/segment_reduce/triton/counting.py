"""The composition of ../by_bincount.py, with this backend's check of the indices."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch
from gpuprims.segment_reduce.by_bincount import declines, prepare_with
from gpuprims.segment_reduce.policy import Tiles
from gpuprims.segment_reduce.problem import Reduction
from gpuprims.segment_reduce.triton import ids

__all__ = ["declines", "prepare"]


def prepare(problem: Reduction, policy: Tiles, gpu: Gpu) -> Launch:
    return prepare_with(problem, lambda screening: ids.prepare(screening, policy, gpu))
