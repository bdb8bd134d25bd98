"""The area under the ROC curve, exact where scores tie."""

import torch
from compare import DEVICE, compare
from torch.nn.functional import pad

from gpuprims import scan, sort


def auroc(scores, labels):
    """From the ranks of the positives, and the host never waits. Tied scores share their middle rank."""
    scores, labels = sort.sort_by_key(scores, labels)
    is_edge = pad(scores[1:] != scores[:-1], (1, 1), value=True)
    # The last True wins a cummax, so these are the first and last places of each item's ties.
    first, last = scan.cummax(is_edge[:-1]).indices, scan.cummax(is_edge[1:], reverse=True).indices
    positives, ranks = labels.sum().double(), (first.add_(last) * labels).sum().double() / 2
    return (ranks - positives * (positives - 1) / 2) / (positives * (len(labels) - positives))


def auroc_in_torch(scores, labels):
    """From the curve's corners, as metrics libraries do it."""
    scores, order = scores.sort(descending=True)
    corners = pad(scores[1:] != scores[:-1], (0, 1), value=True).nonzero()[:, 0]
    hits = labels[order].cumsum(0)[corners]
    true, false = pad(hits, (1, 0)).double(), pad(corners + 1 - hits, (1, 0)).double()
    return torch.trapezoid(true, false) / (true[-1] * false[-1])


def main(count=10_000_000):
    labels = torch.rand(count, device=DEVICE) < 0.3
    scores = (torch.randn(count, device=DEVICE) + labels).sigmoid()
    compare("AUROC", lambda: auroc(scores, labels), lambda: auroc_in_torch(scores, labels))


if __name__ == "__main__":
    main()
