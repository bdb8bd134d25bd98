"""Samples a token for each row of logits, from the likeliest ones whose probabilities reach p."""

import torch
from compare import DEVICE, compare

import gpuprims


def sample(logits, p, uniform, sort=gpuprims.sort.sort, cumsum=gpuprims.scan.cumsum):
    probabilities, tokens = sort(logits.softmax(1), 1, True)
    totals = cumsum(probabilities, 1)
    last = torch.searchsorted(totals, torch.full_like(uniform, p)).clamp(max=logits.shape[1] - 1)
    rank = torch.searchsorted(totals, uniform * totals.gather(1, last))
    return tokens.gather(1, rank)


def main(rows=64, vocabulary=151_936, p=0.9):
    logits, uniform = 3 * torch.randn(rows, vocabulary, device=DEVICE), torch.rand(rows, 1, device=DEVICE)
    # torch's cumsum rounds more often, so it may draw the next token in order, whose logit is nearly the same.
    compare(
        "top-p sampling",
        lambda: logits.gather(1, sample(logits, p, uniform)),
        lambda: logits.gather(1, sample(logits, p, uniform, torch.sort, torch.cumsum)),
        atol=0.1,
        rtol=0,
    )


if __name__ == "__main__":
    main()
