"""A graph attention layer, forward and backward, on a graph whose in-degrees follow a power law."""

import torch
from compare import DEVICE, assert_repeats, compare
from torch.nn.functional import leaky_relu

from gpuprims.segment_reduce import prepare_segments, segment_expand, segment_reduce, segment_softmax


def attend(features, attention, by_source, by_target):
    """No [edges, heads, width] tensor is made, in either pass."""
    as_source, as_target = torch.einsum("nhf,shf->snh", features, attention)
    scores = segment_expand(as_source, segments=by_source) + segment_expand(as_target, segments=by_target)
    weights = segment_softmax(leaky_relu(scores, 0.2), segments=by_target)
    return segment_reduce(features, "sum", segments=by_target, weights=weights)


def attend_in_torch(features, attention, sources, targets):
    as_source, as_target = torch.einsum("nhf,shf->snh", features, attention)
    scores = leaky_relu(as_source.index_select(0, sources) + as_target.index_select(0, targets), 0.2)
    blank = features.new_zeros(features.shape[:2])
    peaks = blank.scatter_reduce(0, targets[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    powers = (scores - peaks.index_select(0, targets)).exp()
    weights = powers / blank.index_add(0, targets, powers).index_select(0, targets)
    return torch.zeros_like(features).index_add(0, targets, weights[..., None] * features.index_select(0, sources))


def main(nodes=200_000, heads=8, width=8):
    targets = torch.repeat_interleave((4 * torch.rand(nodes, device=DEVICE) ** (-1 / 1.2)).long().clamp(max=nodes))
    sources = torch.randint_like(targets, nodes)
    # A graph is prepared once, for every layer and step.
    by_source = prepare_segments(indices=sources, num_segments=nodes)
    by_target = prepare_segments(
        indices=targets, num_segments=nodes, indices_are_sorted=True, gather=sources, num_rows=nodes
    )
    features = torch.randn(nodes, heads, width, device=DEVICE, requires_grad=True)
    attention, upstream = torch.randn(2, heads, width, device=DEVICE) / width, torch.randn_like(features)

    def step(layer, *graph):
        result = layer(features, attention, *graph)
        return result, torch.autograd.grad(result, features, upstream)

    def ours():
        return step(attend, by_source, by_target)

    assert_repeats(ours)
    compare("graph attention", ours, lambda: step(attend_in_torch, sources, targets), atol=1e-3, rtol=1e-3)


if __name__ == "__main__":
    main()
