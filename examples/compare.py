"""Checks an example against the plain torch that it replaces, and times both."""

import torch
from torch.utils.benchmark import Timer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def captured(function):
    """A call that replays `function` on whatever its inputs then hold."""
    if DEVICE == "cpu":
        return function
    function()  # builds the kernels
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function()
    return lambda: graph.replay() or results


def assert_repeats(step):
    """Two runs give the same bits."""
    torch.testing.assert_close(step(), step(), rtol=0, atol=0)


def compare(name, ours, theirs, **tolerance):
    torch.testing.assert_close(ours(), theirs(), **tolerance)
    fast, plain = (Timer("call()", globals={"call": call}).blocked_autorange().median for call in (ours, theirs))
    print(f"{name}: {fast * 1e6:,.0f} us, against {plain * 1e6:,.0f} us in torch ({plain / fast:.1f}x)")
