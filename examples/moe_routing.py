"""Sends each token to its best experts and combines their results, forward and backward, in one CUDA graph.

Each expert only scales its tokens here, so that the time is that of the routing.
"""

import torch
from compare import DEVICE, assert_repeats, captured, compare

from gpuprims import select, sort
from gpuprims.segment_reduce import segment_expand, segment_reduce


def mix(tokens, logits, experts, k):
    scores, choices = select.topk(logits, k, index_dtype=torch.int32)
    order, offsets = sort.group_by(choices.flatten(), len(experts))
    owners, gates = order // k, segment_expand(scores.softmax(1).flatten(), indices=order)
    # Expert e serves rows offsets[e]:offsets[e + 1].
    results = segment_expand(tokens, indices=owners) * segment_expand(experts, offsets=offsets, output_size=len(order))
    return segment_reduce(results, "sum", indices=owners, num_segments=len(tokens), weights=gates)


def mix_in_torch(tokens, logits, experts, k):
    scores, choices = logits.topk(k)
    ids, order = choices.flatten().sort(stable=True)
    owners, gates = order // k, scores.softmax(1).flatten().index_select(0, order)
    results = tokens.index_select(0, owners) * experts.index_select(0, ids)
    return torch.zeros_like(tokens).index_add(0, owners, results * gates[:, None])


def main(tokens=4096, experts=256, k=8, width=1024):
    values = [torch.randn(shape, device=DEVICE) for shape in [(tokens, width), (tokens, experts), (experts, width)]]
    upstream = torch.randn(tokens, width, device=DEVICE) / width**0.5

    def step(layer):
        leaves = [each.detach().requires_grad_() for each in values]
        result = layer(*leaves, k)
        return result.detach(), torch.autograd.grad(result, leaves, upstream)

    assert_repeats(lambda: step(mix))
    compare("MoE routing", captured(lambda: step(mix)), captured(lambda: step(mix_in_torch)), atol=1e-4, rtol=1e-4)


if __name__ == "__main__":
    main()
