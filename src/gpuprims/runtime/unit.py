"""A CUDA build described as data: one source file, with the types and constants that specialise it."""

import functools
import hashlib
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch

from gpuprims.runtime.architecture import Gpu

INCLUDE = Path(__file__).parent / "include"

_CUDA_TYPES = {
    torch.bool: "Bool",
    torch.uint8: "uint8_t",
    torch.uint32: "uint32_t",
    torch.uint64: "uint64_t",
    torch.int8: "int8_t",
    torch.int16: "int16_t",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
    torch.float16: "__half",
    torch.bfloat16: "__nv_bfloat16",
    torch.float32: "float",
    torch.float64: "double",
}

Parameter = torch.dtype | str | int  # a str names a C++ type


def _declare(name: str, value: Parameter) -> str:
    if isinstance(value, int):
        return f"constexpr {type(value).__name__} {name} = {int(value)};"
    return f"using {name} = {value if isinstance(value, str) else _CUDA_TYPES[value]};"


@functools.cache
def _read(path: Path) -> str:
    return path.read_text()


@dataclass(frozen=True)
class Unit:
    source: Path
    parameters: tuple[tuple[str, Parameter], ...]
    gpu: Gpu
    extra_flags: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        capability = self.gpu.capability
        code = f"compute_{capability}" if self.gpu.needs_ptx else f"sm_{capability}"
        # Every unit defines the same names, so none may be visible to another.
        hidden = "-Xcompiler=-fvisibility=hidden,-fno-gnu-unique"
        target = [f"-gencode=arch=compute_{capability},code={code}", f"-DGPUPRIMS_SHARED_LIMIT={self.gpu.shared_bytes}"]
        return ["-O3", "-std=c++17", *target, hidden, *self.extra_flags]

    @property
    def text(self) -> str:
        """The source, with its parameters declared where it says PARAMETERS."""
        declarations = " ".join(_declare(name, value) for name, value in self.parameters)
        return f"#define PARAMETERS {declarations}\n{_read(self.source)}"

    @property
    def name(self) -> str:
        """Differs whenever the binary could, and on no account of where the files or the compiler are."""
        headers = sorted(INCLUDE.rglob("*.cuh")) + sorted(self.source.parent.glob("*.cuh"))
        content = (self.text, [*map(_read, headers)], self.flags, torch.version.cuda, sysconfig.get_config_var("SOABI"))
        return f"{self.source.stem}_{hashlib.sha256(repr(content).encode()).hexdigest()[:24]}"
