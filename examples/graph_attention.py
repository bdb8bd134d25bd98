"""A graph attention layer, forward and backward, on edges in order of target, whose in-degrees follow a power law."""

import torch
from compare import DEVICE, compare
from torch.nn.functional import leaky_relu

from gpuprims import scan
from gpuprims.segment_reduce import segment_reduce, segment_softmax


def edge_scores(features, attention, sources, targets):
    as_source, as_target = torch.einsum("nhf,shf->snh", features, attention)
    return leaky_relu(as_source.index_select(0, sources) + as_target.index_select(0, targets), 0.2)


def attend(features, attention, sources, targets, offsets):
    weights = segment_softmax(edge_scores(features, attention, sources, targets), offsets=offsets)
    return segment_reduce(weights[..., None] * features.index_select(0, sources), "sum", offsets=offsets)


def attend_in_torch(features, attention, sources, targets, offsets):
    scores, blank = edge_scores(features, attention, sources, targets), features.new_zeros(features.shape[:2])
    peaks = blank.scatter_reduce(0, targets[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    powers = (scores - peaks.index_select(0, targets)).exp()
    weights = powers / blank.index_add(0, targets, powers).index_select(0, targets)
    return torch.zeros_like(features).index_add(0, targets, weights[..., None] * features.index_select(0, sources))


def main(nodes=200_000, heads=8, width=8):
    degrees = (4 * torch.rand(nodes, device=DEVICE) ** (-1 / 1.2)).long().clamp(max=nodes)
    targets = torch.repeat_interleave(degrees)
    graph = torch.randint_like(targets, nodes), targets, scan.lengths_to_offsets(degrees)
    features = torch.randn(nodes, heads, width, device=DEVICE, requires_grad=True)
    attention, upstream = torch.randn(2, heads, width, device=DEVICE) / width, torch.randn_like(features)

    def step(layer):
        result = layer(features, attention, *graph)
        return result, torch.autograd.grad(result, features, upstream)

    compare("graph attention", lambda: step(attend), lambda: step(attend_in_torch), atol=1e-3, rtol=1e-3)


if __name__ == "__main__":
    main()
