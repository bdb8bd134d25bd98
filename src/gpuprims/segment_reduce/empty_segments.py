"""For kernels that write only the segments that have items."""

from typing import Any

from torch import Tensor

from gpuprims.runtime.problem import Launch


def after_filling(run: Launch, fills: bool) -> Launch:
    """Gives every segment the result of an empty one first."""

    def launch(
        data: Tensor,
        indices: Tensor,
        order: None,
        gather: Any,
        weights: Any,
        initial: Any,
        empty: float,
        *outputs: Tensor,
    ) -> None:
        if fills or not isinstance(initial, Tensor):
            outputs[0].fill_(empty)
        elif initial is not outputs[0]:
            outputs[0].copy_(initial)
        for aux in outputs[1:]:
            aux.fill_(1)
        run(data, indices, order, gather, weights, initial, empty, *outputs)

    return launch
