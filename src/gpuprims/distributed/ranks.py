"""The ranks that share one dimension, and the collectives between them. Tensors travel as bytes, so any dtype does.

Every rank must take part in each collective of a backward pass too, even one that has no use for what it receives.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.distributed.device_mesh import DeviceMesh

from gpuprims.runtime.problem import ceil_div
from gpuprims.runtime.torch_internals import functional_collectives

collectives = functional_collectives()
_all_gather = getattr(collectives, "all_gather_single", None) or collectives.all_gather_tensor  # its name in torch 2.11


class Ranks:
    """Their shards are those of torch.chunk, so only the last ones can be short or empty."""

    def __init__(self, mesh: DeviceMesh, mesh_dim: int, length: int) -> None:
        self.group, self.count, self.own = (mesh, mesh_dim), mesh.size(mesh_dim), mesh.get_local_rank(mesh_dim)
        self.length, self.chunk = length, ceil_div(length, self.count)

    def start(self, rank: int) -> int:
        return min(rank * self.chunk, self.length)

    def size(self, rank: int) -> int:
        return self.start(rank + 1) - self.start(rank)

    def exchange(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """An all-to-all, with the number of rows for each rank, and from each."""
        return _Exchange.apply(rows, self.group, sent, received)

    def gather(self, tensor: Tensor) -> Tensor:
        """Stacks the ranks' tensors. All must use the result alike, so that each knows its whole gradient."""
        return _Gather.apply(tensor, self.group)

    def all_reduce(self, tensor: Tensor, operator: str) -> Tensor:
        """For sums of integers and for extremes, which no order changes."""
        return _waited(collectives.all_reduce(tensor, operator, self.group))

    def reduce_in_order(self, reduce: Callable[..., Tensor], *partials: Tensor) -> Tensor:
        """A reduce-scatter and an all-gather. `reduce` gets each partial result's share as [ranks, items]."""
        items, each = partials[0].numel(), [1] * self.count
        share = ceil_div(items, self.count)
        padded = [torch.nn.functional.pad(one.flatten(), (0, self.count * share - items)) for one in partials]
        shares = [self.exchange(one.view(self.count, share), each, each) for one in padded]
        return self.gather(reduce(*shares)).flatten()[:items].view(partials[0].shape)


def depending_on(tensor: Tensor, received: Sequence[Tensor]) -> Tensor:
    """`tensor`, whose backward pass reaches the collectives that gave `received`."""
    for each in received:
        tensor = _Depend.apply(tensor, each) if each.requires_grad and tensor.requires_grad else tensor
    return tensor


def _waited(tensor: Tensor) -> Tensor:
    return tensor.wait() if isinstance(tensor, collectives.AsyncCollectiveTensor) else tensor


def _as_bytes(tensor: Tensor) -> Tensor:
    flat = tensor.resolve_conj().contiguous().flatten()
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)  # of up to one item, it may have any stride


class _Exchange(Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, group: Any, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        ctx.group, ctx.sent, ctx.received = group, sent, received
        row_bytes = math.prod(rows.shape[1:]) * rows.itemsize
        sizes = [[count * row_bytes for count in counts] for counts in (received, sent)]
        result = _waited(collectives.all_to_all_single(_as_bytes(rows), sizes[0], sizes[1], group))
        return result.view(rows.dtype).view(sum(received), *rows.shape[1:]).detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        return _Exchange.apply(upstream, ctx.group, ctx.received, ctx.sent), None, None, None


class _Gather(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group, (mesh, mesh_dim) = group, group
        result = _waited(_all_gather(_as_bytes(tensor), 0, group))
        return result.view(tensor.dtype).view(mesh.size(mesh_dim), *tensor.shape).detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _TakeOwn.apply(upstream, ctx.group), None


class _TakeOwn(Function):
    @staticmethod
    def forward(ctx: Any, stacked: Tensor, group: Any) -> Tensor:
        ctx.group, (mesh, mesh_dim) = group, group
        return stacked[mesh.get_local_rank(mesh_dim)].clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _Gather.apply(upstream, ctx.group), None


class _Depend(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, received: Tensor) -> Tensor:
        ctx.save_for_backward(received)
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        # Given plain zeros, torch.compile would merge or move the collectives that they go to, on some ranks only.
        return upstream, torch.where(upstream[:0].any(), ctx.saved_tensors[0], 0)
