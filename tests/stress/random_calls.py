"""Draws the samples' random cases, which between them reach every kernel."""

import math

import torch
from support import random_offsets
from torch.utils._pytree import tree_leaves, tree_map_only

from gpuprims.runtime.problem import ceil_div
from gpuprims.runtime.samples import Indexer, load_samples, main_dim, skewed_ids

SIZES_THAT_REACH_EVERY_KERNEL = (40, 3001, 150_002, 700_001, 1_300_001)


class RandomIndexer(Indexer):
    def segment_count(self, x, usual):
        """From one giant segment to mostly empty ones."""
        return 1 + int((2 * x.shape[main_dim(x)]) ** torch.rand(()))

    def offsets(self, x, segments=4):
        return random_offsets(x.shape[main_dim(x)], self.segment_count(x, segments) + 1)

    def ids(self, x, count):
        return skewed_ids(x.shape[main_dim(x)], count).clamp(0, count - 1)


def random_cases(primitive=None):
    return [(sample, case) for sample in load_samples(primitive) for case in sample.random_cases]


def draw(sample, case, size):
    """The keywords of a call on about `size` items, on the CPU."""
    shape = [ceil_div(size, -math.prod(case.shape)) if each == -1 else each for each in case.shape]
    storage = case.values(math.prod(shape) + case.storage_offset).to(case.dtype)
    return sample.keywords(storage[case.storage_offset :].view(shape), RandomIndexer(), case.options)


def results_and_gradients(function, keywords):
    """The upstream gradient holds small integers, like most inputs."""
    keywords = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()), keywords)
    leaves = [x for x in tree_leaves(keywords) if torch.is_tensor(x) and x.requires_grad]
    with torch.no_grad():  # which takes other kernels for some
        results = tree_leaves(function(**keywords))
    first = tree_leaves(function(**keywords))[0]
    if first.requires_grad:
        upstream = (torch.arange(first.numel(), device=first.device) % 5 - 2).view(first.shape).to(first.dtype)
        results += [first.detach(), *torch.autograd.grad(first, leaves, upstream, materialize_grads=True)]
    return results
