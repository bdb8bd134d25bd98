"""Launches compress.cu."""

import torch

from gpuprims.compact.cuda.compaction import prepare_compaction
from gpuprims.compact.policy import Tiles
from gpuprims.compact.problem import Compress
from gpuprims.compact.sizes import fill_bits
from gpuprims.runtime.architecture import VECTOR_BYTES, Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.symbolic import gcd, sym_max


def declines(problem: Compress, policy: Tiles, gpu: Gpu) -> str | None:
    if problem.outer == 1 and 0 < problem.row_bytes <= policy.max_row_bytes:
        return None
    return f"it takes rows of up to {policy.max_row_bytes} bytes, along the outermost dimension"


def prepare(problem: Compress, policy: Tiles, gpu: Gpu) -> Launch:
    dtype, word_bytes = problem.input.dtype, gcd(problem.row_bytes, VECTOR_BYTES)
    words = divisor(sym_max(problem.row_bytes // word_bytes, 1), 32)
    shape = Struct(4, max_word_bytes=word_bytes, by_widest_words=words)
    run = prepare_compaction(__file__, problem, policy, gpu, torch.bool, shape)
    return lambda input, mask, fill_value, kept, total: run(input, mask, fill_bits(fill_value, dtype), kept, total)
