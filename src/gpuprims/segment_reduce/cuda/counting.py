"""The composition of ../by_bincount.py, with this backend's check of the indices."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch
from gpuprims.segment_reduce.by_bincount import declines, prepare_with
from gpuprims.segment_reduce.cuda import ids
from gpuprims.segment_reduce.problem import Reduction

__all__ = ["declines", "prepare"]


def prepare(problem: Reduction, policy: None, gpu: Gpu) -> Launch:
    return prepare_with(problem, lambda screening: ids.prepare(screening, policy, gpu))
