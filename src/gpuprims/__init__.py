"""Fast, repeatable scan, sort, add, bincount and segment reduction for torch tensors."""

from gpuprims import bincount, scan, segment_reduce, sort, vectoradd
from gpuprims.acceleration import accelerate
from gpuprims.runtime.backend import use_backend
from gpuprims.runtime.explanation import explain

__all__ = ["accelerate", "bincount", "explain", "scan", "segment_reduce", "sort", "use_backend", "vectoradd"]
