"""The rules in which ranks do not cooperate: each runs the function on whole lines, or on all of the input."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from gpuprims.distributed.layout import Arguments, Function, Layout, layout_of, mesh_of
from gpuprims.distributed.ranks import Ranks
from gpuprims.runtime.checks import wrap_dim
from gpuprims.runtime.containers import map_tensors, tensors_in
from gpuprims.runtime.problem import SIGNED_TWINS


def replicated(function: Function, arguments: Arguments) -> Any:
    layout = Layout(mesh_of(arguments), ())
    return map_tensors(layout.join, function(**layout.shard_all(arguments)))


def whole_lines(function: Function, arguments: Arguments, *aligned: str) -> Any:
    """For a function along `dim`. The first of `aligned` gives the layout, and the others broadcast to it."""
    layout = layout_of(arguments, arguments[aligned[0]])
    if arguments["dim"] is None or not layout.shape:
        return replicated(function, arguments)
    dim, rank = wrap_dim(arguments["dim"], len(layout.shape)), len(layout.shape)
    layout = layout.whole_along(dim)
    labels: dict[str, Any] = dict.fromkeys(aligned)
    for name in ("initial", "p"):  # these have a value for each line
        if isinstance(arguments.get(name), Tensor):
            labels[name] = layout.around(dim, int(arguments[name].dim() == rank))
    fractions = arguments.get("q")
    leading = fractions.dim() if isinstance(fractions, Tensor) else 0

    def join(result: Tensor) -> Tensor:
        own = [*[None] * leading, *layout.around(dim, result.dim() - leading - (rank - 1))]
        return layout.join(result, own if result.dim() else ())

    return map_tensors(join, function(**layout.shard_all(arguments, **labels)))


def ranks_of_lines(arguments: Arguments, main: str) -> tuple[Layout, int, Ranks] | None:
    """For a rule that works across ranks: the layout, `dim` and its ranks. Gives None for a case of whole lines."""
    layout = layout_of(arguments, arguments[main])
    if arguments["offsets"] is not None or not layout.shape or 0 in layout.shape:
        return None
    dtypes = [arguments.get("dtype"), *[each.dtype for each in tensors_in(arguments[main])]]
    if any(dtype in SIGNED_TWINS for dtype in dtypes):  # on which torch has no arithmetic
        return None
    dim = wrap_dim(arguments["dim"], len(layout.shape))
    layout = layout.sharded_once_along(dim)
    return (layout, dim, layout.ranks_along(dim)[0]) if dim in layout.dims else None


def _lexsort(function: Function, arguments: Arguments) -> Any:
    keys = arguments["keys"]
    if isinstance(keys, DTensor):
        keys = layout_of(arguments, keys).whole_along(0).conform(keys).unbind()
    return whole_lines(function, {**arguments, "keys": keys}, "keys")


def _quantile(function: Function, arguments: Arguments) -> Any:
    def of_any_shard(**own: Any) -> Tensor:
        """The function refuses an empty one. Its result is empty too, and must still depend on its operands."""
        if own["input"].numel():
            return function(**own)
        sums, q = own["input"].sum(own["dim"], own["keepdim"]), own["q"]
        return sums * q.to(sums).view(*q.shape, *[1] * sums.dim()) if isinstance(q, Tensor) else sums

    return whole_lines(of_any_shard, arguments, "input")


def _elementwise(function: Function, arguments: Arguments) -> Any:
    terms = [each for value in arguments.values() for each in tensors_in(value)]
    layout = Layout(mesh_of(arguments), torch.broadcast_shapes(*[each.shape for each in terms]))
    for term in terms:
        layout = layout.following(term)
    return layout.join(function(**layout.shard_all(arguments, **dict.fromkeys(arguments))))


def _along_lines_of(name: str) -> Any:
    return lambda function, arguments: whole_lines(function, arguments, name)


RULES = {
    "add": _elementwise,
    "add_n": _elementwise,
    "lexsort": _lexsort,
    "quantile": _quantile,
    "lengths_to_offsets": _along_lines_of("lengths"),
    "top_p_mask": _along_lines_of("probs"),
    **dict.fromkeys(("kthvalue", "median", "compress"), _along_lines_of("input")),
}
