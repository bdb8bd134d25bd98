"""Which registry key a GPU takes, and the limits that its kernels must respect."""

import functools
import os
import platform
from dataclasses import dataclass
from typing import NamedTuple

import torch

KIB, MIB = 2**10, 2**20
WARP_SIZE = 32
VECTOR_BYTES = 16  # the widest access of one thread
SECTOR_BYTES = 32  # the least that moves to or from memory


class Architecture(NamedTuple):
    capability: int
    shared_bytes: int  # the most shared memory that one block may ask for


# From the CUDA programming guide's table of compute capabilities.
ARCHITECTURES = {
    "sm_80": Architecture(80, 163 * KIB),
    "sm_89": Architecture(89, 99 * KIB),
    "sm_90": Architecture(90, 227 * KIB),
    "sm_100": Architecture(100, 227 * KIB),
}
# The GPUs that can be built for by name: the keys, and those that take a key with less shared memory.
MODELS = {**ARCHITECTURES, "sm_86": Architecture(86, 99 * KIB), "sm_120": Architecture(120, 99 * KIB)}


@dataclass(frozen=True)
class Gpu:
    key: str  # whose policies it takes
    capability: int  # what its CUDA kernels are compiled for
    shared_bytes: int
    multiprocessors: int
    index: int = 0
    needs_ptx: bool = False  # the device is newer than `capability`, so the driver finishes the compilation


# Triton's interpreter runs on CPU tensors, and is so slow that it has tiny tiles of its own.
INTERPRETER = Gpu("interpreter", capability=0, shared_bytes=0, multiprocessors=1)


def describe_gpu(
    capability: int, shared_bytes: int, multiprocessors: int, index: int = 0, forced_key: str | None = None
) -> Gpu | None:
    """Take the nearest key at or below `capability`. A GPU below every key gives None."""
    if forced_key and forced_key not in ARCHITECTURES:
        raise ValueError(f"GPUPRIMS_ARCH must be one of {', '.join(ARCHITECTURES)}, not {forced_key!r}")
    reached = [key for key, architecture in ARCHITECTURES.items() if architecture.capability <= capability]
    if not reached:
        return None
    key = forced_key or reached[-1]
    target = min(capability, ARCHITECTURES[key].capability) if forced_key else capability
    shared_bytes = min(shared_bytes, ARCHITECTURES[key].shared_bytes)
    return Gpu(key, target, shared_bytes, multiprocessors, index, needs_ptx=target < capability)


@functools.cache
def gpu_of(device: torch.device) -> Gpu | None:
    # ROCm builds call their devices "cuda" too.
    if device.type != "cuda" or torch.version.cuda is None or platform.system() != "Linux":
        return None
    properties = torch.cuda.get_device_properties(device)
    return describe_gpu(
        properties.major * 10 + properties.minor,
        properties.shared_memory_per_block_optin,
        properties.multi_processor_count,
        device.index,
        os.environ.get("GPUPRIMS_ARCH"),
    )
