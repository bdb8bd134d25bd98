"""Counts what one rank sends, and the memory that it takes."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.distributed import distributed_c10d
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _sent_bytes(name: str, tensor: Tensor, *others: Any) -> float | None:
    """To the other ranks, by a ring for the reductions. Gives None for an op that sends nothing."""
    if not name.startswith(("all_", "reduce_scatter", "shard_dim")):
        return None
    group = distributed_c10d._resolve_process_group(others[-1]) if isinstance(others[-1], str) else others[-1]
    ranks = group.size()
    if name == "all_to_all_single":
        return tensor.nbytes * (1 - others[1][group.rank()] / max(len(tensor), 1))
    return tensor.nbytes * (ranks - 1) * {"all_gather_into_tensor": 1, "all_reduce": 2 / ranks}.get(name, 1 / ranks)


class Traffic(TorchDispatchMode):
    """`peak_bytes` is of the tensors that ops give in the block; scratch within an op is not counted."""

    def __init__(self) -> None:
        super().__init__()
        self.collectives, self.sent_bytes, self.peak_bytes = 0, 0.0, 0
        self._live: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if DTensor in types:  # it then comes back as ops on shards
            return NotImplemented
        if op.namespace in ("_c10d_functional", "_dtensor") and (sent := _sent_bytes(op._opname, *args)) is not None:
            self.collectives, self.sent_bytes = self.collectives + 1, self.sent_bytes + sent
        result = op(*args, **kwargs or {})
        given, made = (
            [each.untyped_storage() for each in tree_leaves(tree) if type(each) is Tensor and not each.is_meta]
            for tree in (args, result)
        )
        self._live.update(each for each in made if not any(each is other for other in given))
        self.peak_bytes = max(self.peak_bytes, sum(each.nbytes() for each in self._live))
        return result
