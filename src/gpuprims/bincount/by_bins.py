"""A histogram as a bincount of its items' bins, which take 4 bytes of scratch for each item."""

import torch

from gpuprims import bincount
from gpuprims.bincount.problem import Histogram
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch


def declines(problem: Histogram, policy: None, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Histogram, policy: None, gpu: Gpu) -> Launch:
    items, weights, edges = problem.inputs
    assert items is not None
    find_bins = bincount.operations.find_bins.nest(input=items, edges=edges)
    count = bincount.operations.bincount.nest(
        input=items._replace(dtype=torch.int32),
        weights=weights,
        length=problem.bins,
        dim=problem.dim,
        out=problem.outputs[0],
    )
    if weights is None:
        return lambda input, weights, edges, out: count(find_bins(input, edges), out)
    return lambda input, weights, edges, out: count(find_bins(input, edges), weights, out)
