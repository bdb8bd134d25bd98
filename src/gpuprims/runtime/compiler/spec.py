"""A CUDA build described as data: one source file, with the types and constants that specialise it."""

import functools
import hashlib
import os
import re
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

import torch

from gpuprims.runtime.architecture import SECTOR_BYTES, VECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.structs import Layout, layout_assertions

INCLUDE = Path(__file__).parent.parent / "include"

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

_INCLUDE_LINE = re.compile(r'^#include (?:"(.+)"|<(gpuprims/.+)>)', re.MULTILINE)

Parameter = torch.dtype | str | int  # a str is C++: a constant if the parameter is named like kThis, and else a type


def _declare(name: str, value: Parameter) -> str:
    if isinstance(value, int):
        return f"constexpr {type(value).__name__} {name} = {int(value)};"
    if re.match("k[A-Z]", name):
        return f"constexpr auto {name} = {value};"
    return f"using {name} = {value if isinstance(value, str) else _CUDA_TYPES[value]};"


@functools.cache
def _read(path: Path) -> str:
    return path.read_text()


@functools.cache
def included_headers(source: Path) -> tuple[Path, ...]:
    """All of ours that `source` includes, directly or not, in the order of their first inclusion."""
    found: dict[Path, None] = {}

    def visit(path: Path) -> None:
        for local, shared in _INCLUDE_LINE.findall(_read(path)):
            header = Path(os.path.normpath(path.parent / local if local else INCLUDE / shared))
            if header not in found and header.exists():
                found[header] = None
                visit(header)

    visit(source)
    return tuple(found)


@dataclass(frozen=True)
class BuildSpec:
    source: Path
    parameters: tuple[tuple[str, Parameter], ...]
    gpu: Gpu
    extra_flags: tuple[str, ...] = ()
    struct_layouts: tuple[tuple[int, Layout], ...] = field(default=(), hash=False)  # by position in `run`

    @property
    def flags(self) -> list[str]:
        capability = self.gpu.capability
        code = f"compute_{capability}" if self.gpu.needs_ptx else f"sm_{capability}"
        # Every build defines the same names, so none may be visible to another.
        hidden = "-Xcompiler=-fvisibility=hidden,-fno-gnu-unique"
        constants = {
            "SHARED_LIMIT": self.gpu.shared_bytes,
            "WARP_SIZE": WARP_SIZE,
            "VECTOR_BYTES": VECTOR_BYTES,
            "SECTOR_BYTES": SECTOR_BYTES,
        }
        macros = [f"-DGPUPRIMS_{name}={value}" for name, value in constants.items()]
        return [
            "-O3",
            "-std=c++17",
            f"-gencode=arch=compute_{capability},code={code}",
            *macros,
            hidden,
            *self.extra_flags,
        ]

    @property
    def text(self) -> str:
        """The source, with its parameters declared where it says PARAMETERS, and its structs checked at the end."""
        declarations = " ".join(_declare(name, value) for name, value in self.parameters)
        lines = [f"#define PARAMETERS {declarations}", _read(self.source)]
        for at, layout in self.struct_layouts:
            lines.append(f"using Argument{at} = gpuprims::binding::ParameterOf<run, {at}>;")
            lines += layout_assertions(f"Argument{at}", layout)
        return "\n".join(lines)

    @property
    def name(self) -> str:
        """Differs whenever the binary could, and on no account of where the files or the compiler are."""
        headers = included_headers(self.source)
        content = (self.text, [*map(_read, headers)], self.flags, torch.version.cuda, sysconfig.get_config_var("SOABI"))
        return f"{self.source.stem}_{hashlib.sha256(repr(content).encode()).hexdigest()[:24]}"
