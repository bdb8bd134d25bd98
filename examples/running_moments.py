"""A running mean and variance in one pass, by a scan with your own operator."""

import torch
from compare import DEVICE, compare

from gpuprims import scan


def merge(earlier, later):
    """Chan's formula for the count, the mean and the sum of squared deviations of two ranges together."""
    (count, mean, squares), (more, later_mean, later_squares) = earlier, later
    total, gap = count + more, later_mean - mean
    return total, mean + gap * more / total, squares + later_squares + gap * gap * count * more / total


def running_moments(x):
    counts, means, squares = scan.associative_scan(merge, (torch.ones_like(x), x, torch.zeros_like(x)))
    return means, squares / counts


def running_moments_in_torch(x):
    """Sums of powers cancel, so they need float64 for the same accuracy."""
    x, counts = x.double(), torch.arange(1, x.shape[-1] + 1, device=x.device)
    means = x.cumsum(-1) / counts
    return means.float(), (x.square().cumsum(-1) / counts - means.square()).float()


def main(series=256, steps=65_536):
    x = 100 + torch.randn(series, steps, device=DEVICE)
    compare("Running moments", lambda: running_moments(x), lambda: running_moments_in_torch(x), rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
