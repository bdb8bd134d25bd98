"""Draws the samples' calls at random sizes and in random layouts, for meta tensors."""

import math

import torch

from gpuprims.bincount import histogram
from gpuprims.bincount.edges import MAX_BINS
from gpuprims.runtime.samples import Case

MAX_ITEMS = 2**33
SIZE_OPTIONS = {"bins": 2**32, "num_groups": 2**30, "segments": 2**27}


def draw_size(rng, limit):
    """Evenly in its logarithm. Half are at or beside a round number, where kernels change."""
    size = math.exp(rng.uniform(0, math.log(limit)))
    if rng.random() < 0.5:
        size = rng.choice([1, 1, 3, 5]) * 2 ** int(math.log2(size)) + rng.choice([-1, 0, 0, 1])
    return max(min(round(size), limit), 1)


def draw_shape(rng, rank, max_items=MAX_ITEMS):
    shape = []
    for _ in range(rank):
        shape.append(draw_size(rng, max(max_items // math.prod(shape), 1)))
    return tuple(rng.sample(shape, rank))


def draw_strides(rng, shape):
    """Mostly contiguous; else permuted, with gaps, or expanded."""
    if rng.random() < 0.7:
        return None
    strides, reach = [0] * len(shape), 1
    for dim in rng.sample(range(len(shape)), len(shape)):
        strides[dim] = reach * rng.choice([0, 1, 1, 1, 1, 2])
        reach = max(reach, strides[dim] * shape[dim])
    return tuple(strides)


def draw_case(rng, sample):
    """With the rank and the options of one of the sample's own."""
    own = rng.choice(sample.cases)
    limits = {**SIZE_OPTIONS, "bins": MAX_BINS} if sample.function is histogram else SIZE_OPTIONS
    sizes = {name: draw_size(rng, limits[name]) for name in own.options.keys() & SIZE_OPTIONS.keys()}
    is_limited = own.options.get("index_dtype") == torch.int32 or (sizes and len(own.shape) > 1)
    shape = draw_shape(rng, len(own.shape), 2**31 - 1 if is_limited else MAX_ITEMS)
    return Case(shape, {**own.options, **sizes}, draw_strides(rng, shape))
