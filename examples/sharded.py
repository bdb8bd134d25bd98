"""A recurrence over a sharded sequence, and a top-k over a sharded vocabulary, on GPUs or on the CPU.

torchrun --standalone --nproc-per-node 2 examples/sharded.py
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from gpuprims.scan import linear_recurrence
from gpuprims.select import topk


def main(steps: int = 4097, width: int = 64, vocabulary: int = 50_257) -> None:
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = "cuda" if has_gpus else "cpu"
    dist.init_process_group("nccl" if has_gpus else "gloo")
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    torch.manual_seed(0)  # so that every rank has the whole tensors to compare with
    gates, inputs = torch.rand(2, steps, width, device=device), torch.randn(2, steps, width, device=device)
    logits = torch.randn(2, vocabulary, device=device)

    # Context parallelism: each rank holds a part of the sequence, and sends one state for each channel.
    own_gates = distribute_tensor(gates, mesh, [Shard(1)]).requires_grad_()
    states = linear_recurrence(own_gates, distribute_tensor(inputs, mesh, [Shard(1)]), dim=1)
    states.square().sum().backward()
    expected = linear_recurrence(gates.requires_grad_(), inputs, dim=1)
    expected.square().sum().backward()
    torch.testing.assert_close(states.full_tensor(), expected)
    torch.testing.assert_close(own_gates.grad.full_tensor(), gates.grad, rtol=1e-4, atol=1e-4)

    # Each rank holds a part of the vocabulary, and sends its best 50.
    tokens = topk(distribute_tensor(logits, mesh, [Shard(1)]), 50).indices
    assert tokens.to_local().equal(topk(logits, 50).indices)

    if dist.get_rank() == 0:
        print(f"{mesh.size()} ranks agree with one: states {states.placements}, tokens {tokens.placements}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
