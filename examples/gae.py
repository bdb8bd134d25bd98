"""Generalised advantage estimation, over [steps, environments]."""

import torch
from compare import DEVICE, compare

from gpuprims import scan


def _terms(rewards, values, is_done, discount, smoothing):
    continues = discount * ~is_done
    return smoothing * continues, rewards + continues * values[1:] - values[:-1]


def advantages(rewards, values, is_done, discount=0.99, smoothing=0.95):
    decays, errors = _terms(rewards, values, is_done, discount, smoothing)
    return scan.linear_recurrence(decays, errors, dim=0, reverse=True)


def advantages_in_torch(rewards, values, is_done, discount=0.99, smoothing=0.95):
    decays, result = _terms(rewards, values, is_done, discount, smoothing)
    for step in reversed(range(len(result) - 1)):
        result[step].addcmul_(decays[step], result[step + 1])
    return result


def main(steps=1024, environments=4096):
    rewards, values = (torch.randn(steps + extra, environments, device=DEVICE) for extra in (0, 1))
    rollout = rewards, values, torch.rand_like(rewards) < 0.01
    compare("GAE", lambda: advantages(*rollout), lambda: advantages_in_torch(*rollout), atol=1e-4, rtol=1e-4)


if __name__ == "__main__":
    main()
