"""Turns DTensors into the plain shards that a call works on, and its results back.

A Layout describes the global shape of a call's main operand. Each other tensor has labels, as in einsum: for each of
its dimensions, the dimension of that shape that it runs along, or None.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from gpuprims.distributed.ranks import Ranks
from gpuprims.runtime.containers import map_tensors, tensors_in
from gpuprims.runtime.problem import strides_in_order

Function = Callable[..., Any]
Arguments = dict[str, Any]
Labels = Sequence[int | None]


def mesh_of(arguments: Arguments) -> DeviceMesh:
    sharded = [each for value in arguments.values() for each in tensors_in(value) if isinstance(each, DTensor)]
    return sharded[0].device_mesh


class Layout:
    """`dims` has, for each dimension of the mesh, the dimension of `shape` that it shards, or None."""

    def __init__(self, mesh: DeviceMesh, shape: Sequence[int], dims: Labels | None = None) -> None:
        self.mesh, self.shape, self.dims = mesh, tuple(shape), [None] * mesh.ndim if dims is None else list(dims)

    def following(self, tensor: Any, labels: Labels | None = None) -> "Layout":
        """Takes on the tensor's `Shard` placements, on the dimensions of the mesh that shard nothing yet."""
        if not isinstance(tensor, DTensor):
            return self
        own = self._matching(tensor, labels)
        dims = [
            own[placement.dim] if dim is None and type(placement) is Shard else dim
            for dim, placement in zip(self.dims, tensor.placements, strict=True)
        ]
        return Layout(self.mesh, self.shape, dims)

    def whole_along(self, dim: int) -> "Layout":
        return Layout(self.mesh, self.shape, [None if each == dim else each for each in self.dims])

    def sharded_once_along(self, dim: int) -> "Layout":
        """Leaves `dim` to the first dimension of the mesh that shards it."""
        dims = [None if each == dim and dim in self.dims[:at] else each for at, each in enumerate(self.dims)]
        return Layout(self.mesh, self.shape, dims)

    def ranks_along(self, dim: int | None = None) -> list[Ranks]:
        """A group of ranks for each dimension of the mesh that shards `dim`, or without `dim` that shards any."""
        found = [(at, each) for at, each in enumerate(self.dims) if each is not None and dim in (None, each)]
        return [Ranks(self.mesh, at, self.shape[each]) for at, each in found]

    def around(self, dim: int, count: int) -> list[int | None]:
        """The labels of a tensor that has `count` other dimensions in place of `dim`."""
        return [*range(dim), *[None] * count, *range(dim + 1, len(self.shape))]

    def shard(self, value: Any, labels: Labels | None = None) -> Any:
        """This rank's part of each tensor, which broadcasts to the labels or `shape`. A plain one is replicated."""
        if isinstance(value, (list, tuple)):
            return map_tensors(lambda each: self.shard(each, labels), value)
        if not isinstance(value, Tensor) or value.device.type != self.mesh.device_type:
            return value
        if not isinstance(value, DTensor):
            value = DTensor.from_local(value, self.mesh, [Replicate()] * self.mesh.ndim, run_check=False)
        placements = self._placements(self._matching(value, labels))
        # Ranks that use the same tensor on different shards each get a part of its gradient.
        of_gradient = [
            Partial() if dim is not None and placement.is_replicate() else placement
            for dim, placement in zip(self.dims, placements, strict=True)
        ]
        if tuple(placements) != tuple(value.placements):
            value = value.redistribute(self.mesh, placements)
        return value.to_local(grad_placements=of_gradient)

    def shard_all(self, arguments: Arguments, **labels: Labels | None) -> Arguments:
        """Shards the named arguments by their labels, and replicates the other tensors."""
        return {name: self.shard(value, labels.get(name, ())) for name, value in arguments.items()}

    def join(self, shard: Tensor, labels: Labels | None = None) -> DTensor:
        """Makes a DTensor of this rank's part of a result."""
        own = range(shard.dim()) if labels is None else labels
        sizes = zip(own, shard.shape, strict=True)
        shape: Any = tuple([self.shape[dim] if dim is not None and dim in self.dims else size for dim, size in sizes])
        strides, placements = strides_in_order(shape, range(len(shape))[::-1]), self._placements(list(own))
        return DTensor.from_local(shard.contiguous(), self.mesh, placements, shape=shape, stride=strides)

    def conform(self, tensor: DTensor) -> DTensor:
        """Redistributes a tensor of this shape to this layout. Sharding a replicated one sends nothing."""
        placements = self._placements(list(range(tensor.dim())))
        return tensor if tuple(placements) == tuple(tensor.placements) else tensor.redistribute(self.mesh, placements)

    def _matching(self, tensor: Tensor, labels: Labels | None) -> list[int | None]:
        """Aligns the labels at the right, and drops those along which the tensor is broadcast."""
        padded = [*[None] * tensor.dim(), *(range(len(self.shape)) if labels is None else labels)]
        pairs = zip(padded[len(padded) - tensor.dim() :], tensor.shape, strict=True)
        return [dim if dim is not None and size == self.shape[dim] else None for dim, size in pairs]

    def _placements(self, labels: list[int | None]) -> list[Placement]:
        return [Shard(labels.index(dim)) if dim is not None and dim in labels else Replicate() for dim in self.dims]


def layout_of(arguments: Arguments, main: Any) -> Layout:
    """`main` is a tensor, or several of one shape."""
    tensors = tensors_in(main)
    layout = Layout(mesh_of(arguments), tensors[0].shape)
    for tensor in tensors:
        layout = layout.following(tensor)
    return layout
