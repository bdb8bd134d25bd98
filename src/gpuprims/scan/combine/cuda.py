"""Prints a program as the C++ type that cuda/generated.cuh describes."""

import struct
from collections.abc import Iterable, Sequence

import torch

from gpuprims.runtime.compiler.spec import cuda_type
from gpuprims.scan.combine.program import OPS, Program


def _scalar_type(dtype: torch.dtype) -> str:
    return "bool" if dtype == torch.bool else cuda_type(dtype)


def tuple_type(dtypes: Iterable[torch.dtype]) -> str:
    return f"Tuple<{', '.join(map(cuda_type, dtypes))}>"


def _literal(number: float) -> str:
    """By its bits, which also serves infinities, NaN and the lowest integer."""
    name, code = ("double", "d") if isinstance(number, float) else ("int64_t", "q")
    return f"bit_cast<{name}>(uint64_t({struct.unpack('Q', struct.pack(code, number))[0]}u))"


def operator_type(program: Program, parts: Sequence[torch.dtype]) -> str:
    """`parts` are the dtypes of an item."""
    types = list(map(_scalar_type, program.dtypes))
    count, scalars = len(types), f"Tuple<{', '.join(types)}>"
    lines = [
        f"{types[at % count]} v{at} = get<{at % count}>({'later' if at >= count else 'earlier'});"
        for at in range(2 * count)
    ]
    for at, (op, dtype, operands) in enumerate(program.nodes, 2 * count):
        value = _literal(operands[0]) if op == "constant" else OPS[op].cuda.format(*[f"v{x}" for x in operands])
        lines.append(f"auto v{at} = {_scalar_type(dtype)}({value});")
    combined = ", ".join(f"v{at}" for at in program.results)

    read, written = list[str](), list[str]()
    for at, dtype in enumerate(parts):
        halves = [f"get<{len(read) + half}>(state)" for half in range(1 + dtype.is_complex)]
        written.append(
            f"{cuda_type(dtype)}{{{', '.join(halves)}}}"
            if dtype.is_complex
            else f"convert<{cuda_type(dtype)}>({halves[0]})"
        )
        read += [f"get<{at}>(item){half}" for half in ((".real", ".imag") if dtype.is_complex else ("",))]
    lifted = ", ".join(f"convert<{scalar}>({value})" for scalar, value in zip(types, read, strict=True))
    return (
        f"struct Generated {{ using Scalars = {scalars}; using Item = {tuple_type(parts)};"
        f" __device__ static Scalars lift(Item item) {{ return tuple_of({lifted}); }}"
        f" __device__ static Item result(Scalars state) {{ return tuple_of({', '.join(written)}); }}"
        " __device__ static Scalars combine(Scalars earlier, Scalars later)"
        f" {{ {' '.join(lines)} return tuple_of({combined}); }} }}"
    )
