"""A CUDA build described as data: one source file, with the types and constants that specialise it.

A unit's parameters follow from dtypes and options alone. Those that follow from sizes make its variants, each of which
is the same source again, in a namespace of its own. Parsing the headers takes three times as long as compiling most
variants, so a unit builds them all together.
"""

import functools
import hashlib
import os
import re
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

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
    torch.complex64: "Complex<float>",
    torch.complex128: "Complex<double>",
}

_INCLUDE_LINE = re.compile(r'^#include (?:"(.+)"|<(gpuprims/.+)>)', re.MULTILINE)

Parameter = torch.dtype | str | int  # a str is C++: a constant if the parameter is named like kThis, and else a type
Parameters = tuple[tuple[str, Parameter], ...]
StructLayouts = tuple[tuple[int, Layout], ...]  # by position in `run`


def cuda_type(dtype: torch.dtype) -> str:
    return _CUDA_TYPES[dtype]


def _declare(name: str, value: Parameter) -> str:
    if isinstance(value, int):
        return f"constexpr {type(value).__name__} {name} = {int(value)};"
    if re.match("k[A-Z]", name):
        return f"constexpr auto {name} = {value};"
    return f"using {name} = {value if isinstance(value, str) else cuda_type(value)};"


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
    parameters: Parameters
    gpu: Gpu
    extra_flags: tuple[str, ...] = ()
    variants: tuple[Parameters, ...] = ((),)
    struct_layouts: StructLayouts = field(default=(), compare=False)  # of the first variant, to be checked
    has_slow_variants: bool = field(default=False, compare=False)  # each takes longer to compile than the headers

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
    def _code(self) -> str:
        """The source for each variant, with its parameters declared where it says PARAMETERS."""
        source = _read(self.source)
        lines = re.findall("^#include .*", source, re.MULTILINE)  # so that they do nothing inside the namespaces
        for at, variant in enumerate(self.variants):
            declarations = " ".join(_declare(name, value) for name, value in self.parameters + variant)
            lines += [
                f"#define PARAMETERS {declarations}",
                f"namespace variant{at} {{",
                source,
                "}",
                "#undef PARAMETERS",
            ]
        lines.append(f"GPUPRIMS_EXPORT({', '.join(f'GPUPRIMS_RUN({at})' for at in range(len(self.variants)))})")
        return "\n".join(lines)

    @property
    def text(self) -> str:
        lines = [self._code]
        for at, layout in self.struct_layouts:
            lines.append(f"using Argument{at} = gpuprims::binding::ParameterOf<variant0::run, {at}>;")
            lines += layout_assertions(f"Argument{at}", layout)
        return "\n".join(lines)

    @property
    def name(self) -> str:
        """Differs whenever the binary could, and on no account of where the files or the compiler are."""
        headers = [*map(_read, included_headers(self.source))]
        content = (self._code, *headers, *self.flags, f"{torch.version.cuda} {sysconfig.get_config_var('SOABI')}")
        return f"{self.source.stem}_{hashlib.sha256(chr(0).join(content).encode()).hexdigest()[:24]}"


class Build(NamedTuple):
    """What one launch needs: a variant of a unit."""

    unit: BuildSpec
    variant: Parameters = ()
    struct_layouts: StructLayouts = ()

    @property
    def alone(self) -> BuildSpec:
        """The same source without the other variants, for a call that is waiting."""
        return replace(self.unit, variants=(self.variant,), struct_layouts=self.struct_layouts)


def longest_first(specs: Iterable[BuildSpec]) -> list[BuildSpec]:
    """The order in which several cores finish soonest. A build's time mostly follows its amount of code."""

    def code_size(spec: BuildSpec) -> int:
        return len(spec.variants) * sum(len(_read(path)) for path in (spec.source, *included_headers(spec.source)))

    return sorted(specs, key=lambda spec: (spec.has_slow_variants, code_size(spec)), reverse=True)
