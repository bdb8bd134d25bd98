"""Fast, repeatable scan, sort, selection, compaction, add, bincount and segment reduction for torch tensors."""

from gpuprims import bincount, compact, scan, segment_reduce, select, sort, vectoradd
from gpuprims.acceleration import accelerate
from gpuprims.runtime.backend import use_backend
from gpuprims.runtime.dispatch.recording import explain, record_calls

__version__ = "0.1.0"

__all__ = [
    "accelerate",
    "bincount",
    "compact",
    "explain",
    "record_calls",
    "scan",
    "segment_reduce",
    "select",
    "sort",
    "use_backend",
    "vectoradd",
]
