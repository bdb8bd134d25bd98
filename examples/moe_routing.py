"""Routes each token to its best experts, and groups the choices by expert, in one CUDA graph."""

import torch
from compare import DEVICE, compare

from gpuprims import sort


def route(logits, k):
    """Expert e serves tokens[offsets[e]:offsets[e + 1]], with the gates at the same places."""
    scores, experts = sort.sort(logits, descending=True, index_dtype=torch.int32)
    order, offsets = sort.group_by(experts[:, :k].flatten(), logits.shape[1])
    return order // k, scores[:, :k].softmax(1).flatten()[order], offsets


def route_in_torch(logits, k):
    scores, experts = logits.topk(k)
    ids, order = experts.flatten().sort(stable=True)
    # torch.bincount makes the host wait, so it cannot be captured.
    offsets = torch.searchsorted(ids, torch.arange(logits.shape[1] + 1, device=logits.device))
    return order // k, scores.softmax(1).flatten()[order], offsets


def captured(function, *inputs):
    """A call that replays `function` on whatever its inputs then hold."""
    if DEVICE == "cpu":
        return lambda: function(*inputs)
    function(*inputs)  # builds the kernels
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function(*inputs)
    return lambda: graph.replay() or results


def main(tokens=4096, experts=256, k=8):
    logits = torch.randn(tokens, experts, device=DEVICE)
    compare("MoE routing", captured(route, logits, k), captured(route_in_torch, logits, k))


if __name__ == "__main__":
    main()
