"""What a kernel's `prepare` runs in. It collects the calls that the kernel nests, and the builds that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.spec import Build
from gpuprims.runtime.dispatch.recording import Call


@dataclass
class Preparation:
    device: torch.device
    preferred: str  # backend
    children: list[Call] = field(default_factory=list)
    builds: list[Build] = field(default_factory=list)


current_preparation: ContextVar[Preparation] = ContextVar("current_preparation")
dry_run_gpu: ContextVar[Gpu | None] = ContextVar("dry_run_gpu", default=None)


@contextmanager
def preparing(preparation: Preparation) -> Iterator[None]:
    token = current_preparation.set(preparation)
    try:
        yield
    finally:
        current_preparation.reset(token)


@contextmanager
def dry_run(gpu: Gpu) -> Iterator[None]:
    """In this block, calls on meta tensors choose their kernels as on `gpu`, but build and launch nothing."""
    token = dry_run_gpu.set(gpu)
    try:
        yield
    finally:
        dry_run_gpu.reset(token)
