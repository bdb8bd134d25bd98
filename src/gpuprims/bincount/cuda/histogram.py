"""Chooses the accumulator and the shape of a privatised histogram, for the kernels of histogram.cuh."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuprims.bincount.problem import Count
from gpuprims.runtime.architecture import MIB, VECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div
from gpuprims.runtime.symbolic import sym_max, sym_min

WORD_BYTES = torch.uint32.itemsize
VECTOR_WORDS = VECTOR_BYTES // WORD_BYTES
SPARE_BINS = 8  # room for the bin that takes out-of-range values, and for alignment


class Accumulator(NamedTuple):
    """A kind of accumulator.cuh. The kernels assert that these sizes are right."""

    enumerator: str
    shared_bytes: int  # of one bin
    scratch_bytes: int  # of a bin that several blocks add to
    passes: int  # over the items

    def max_bins(self, gpu: Gpu, reserved_bytes: int = 0) -> int:
        return (gpu.shared_bytes - reserved_bytes) // self.shared_bytes - SPARE_BINS


COUNT = Accumulator("kCount", shared_bytes=4, scratch_bytes=0, passes=1)
EXACT = Accumulator("kExact", shared_bytes=40, scratch_bytes=88, passes=1)
SCALED = Accumulator("kScaled", shared_bytes=16, scratch_bytes=40, passes=2)


def choose_accumulator(problem: Count, prefers_exact: bool) -> Accumulator:
    if problem.weight_dtype is None:
        return COUNT
    fits_float32 = problem.weight_dtype.itemsize <= 2 or problem.weight_dtype == torch.float32
    return EXACT if fits_float32 and prefers_exact else SCALED


def possible_accumulators(problem: Count) -> list[Accumulator]:
    return [COUNT] if problem.weight_dtype is None else [SCALED, EXACT]


def after_exact_sums(problem: Count, exact: Launch, scaled: Launch) -> Launch:
    """Wide weights mostly fit exact sums, which read them once. Both launches first take a flag on the device, which
    the exact one sets if a weight does not fit. Otherwise the scaled one does nothing.
    """
    allocate_flag = problem.allocator(TensorSpec.contiguous((1,), torch.bool))

    def launch(_: None, *others: Tensor | None) -> None:
        needs_scales = allocate_flag()
        exact(needs_scales, *others)
        scaled(needs_scales, *others)

    return launch


def histogram_parameters(problem: Count) -> dict[str, Parameter]:
    return {"Value": problem.dtype, "Weight": problem.weight_dtype or torch.bool, "Out": problem.outputs[0].dtype}


def accumulator_variant(accumulator: Accumulator) -> dict[str, Parameter]:
    return {
        "kAccumulator": f"bincount::Kind::{accumulator.enumerator}",
        "kBinSharedBytes": accumulator.shared_bytes,
        "kBinScratchBytes": accumulator.scratch_bytes,
    }


def scratch_budget(problem: Count) -> int:
    """The bytes that the global accumulators may take, and still be small beside the input and output."""
    return problem.count + 3 * problem.outputs[0].numel * problem.outputs[0].dtype.itemsize + 2 * MIB


def even_window(bins: int, max_bins: int) -> int:
    """The size of the fewest equal windows that cover `bins`."""
    return ceil_div(bins, ceil_div(bins, max_bins))


def histogram_shape(accumulator: Accumulator, window: int, budget_bytes: int) -> Struct:
    """Replicas spread a warp over the banks, but each must be cleared and summed, so the caller gives them a budget."""
    replicas = sym_min(sym_max(budget_bytes // (accumulator.shared_bytes * (window + 1)), 1), WARP_SIZE)
    replica_bits = replicas.bit_length() - 1
    return Struct(
        window=window,
        replica_bits=replica_bits,
        bin_stride=WORD_BYTES << replica_bits,
        limb_stride=ceil_div((window + 1) << replica_bits, VECTOR_WORDS) * VECTOR_WORDS,
    )
