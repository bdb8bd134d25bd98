"""Samples a token for each row of logits, with top-k and a p for each row, in one CUDA graph and without a sort."""

import torch
from compare import DEVICE, captured, compare

from gpuprims import scan, select


def draw(tokens, totals, uniform):
    """The token at which the running totals pass that share of the last one."""
    return tokens.gather(1, torch.searchsorted(totals, uniform * totals[:, -1:]))


def sample(logits, k, p, uniform):
    scores, tokens = select.topk(logits, k)
    probs = scores.softmax(1)
    return draw(tokens, scan.cumsum(probs * select.top_p_mask(probs, p), 1), uniform)


def sample_in_torch(logits, k, p, uniform):
    scores, tokens = logits.topk(k)
    probs = scores.softmax(1)
    return draw(tokens, (probs * (probs.cumsum(1) - probs < p[:, None])).cumsum(1), uniform)


def main(rows=64, vocabulary=151_936, k=50):
    logits, uniform = 3 * torch.randn(rows, vocabulary, device=DEVICE), torch.rand(rows, 1, device=DEVICE)
    arguments = logits, k, torch.linspace(0.5, 0.99, rows, device=DEVICE), uniform
    # The logits are compared, since torch may order tokens of equal logits either way.
    compare(
        "top-k and top-p sampling",
        captured(lambda: logits.gather(1, sample(*arguments))),
        captured(lambda: logits.gather(1, sample_in_torch(*arguments))),
    )


if __name__ == "__main__":
    main()
