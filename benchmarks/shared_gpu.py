"""Lets several ranks share one GPU. NCCL refuses that, and torch's functional all-gather crashes in gloo on a GPU."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.distributed import distributed_c10d

_COLLECTIVES = torch.ops._c10d_functional


def _through_host(name: str, tensor: Tensor, *others: Any) -> Tensor:
    return _COLLECTIVES.wait_tensor(getattr(_COLLECTIVES, name)(tensor.cpu(), *others)).to(tensor.device)


def _reshard(tensor: Tensor, gather_dim: int, shard_dim: int, group: Any) -> Tensor:
    ranks = distributed_c10d._resolve_process_group(group) if isinstance(group, str) else group
    parts = _through_host("all_gather_into_tensor", tensor[None].contiguous(), ranks.size(), group)
    return torch.cat(parts.unbind(), gather_dim).chunk(ranks.size(), shard_dim)[ranks.rank()].contiguous()


@functools.cache  # which also keeps the libraries alive
def send_through_host() -> list[torch.library.Library]:
    """From now on the functional collectives copy CUDA tensors to the CPU and back."""
    collectives, dtensor = torch.library.Library("_c10d_functional", "IMPL"), torch.library.Library("_dtensor", "IMPL")
    for name in ("all_gather_into_tensor", "all_reduce", "all_to_all_single", "reduce_scatter_tensor"):
        collectives.impl(name, functools.partial(_through_host, name), "CUDA")
    dtensor.impl("shard_dim_alltoall", _reshard, "CUDA")
    return [collectives, dtensor]
