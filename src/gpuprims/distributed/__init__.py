"""The public functions on DTensors: our kernels on each rank's shard, with torch.distributed's collectives between.

A rule takes a public function and its arguments by name. A function without one runs on replicated input.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from gpuprims.distributed import counts, lines, scans, segments, selections, sorts
from gpuprims.distributed.layout import Arguments, Function, map_results, mesh_of, tensors_in
from gpuprims.runtime.dispatch.recording import unobserved
from gpuprims.segment_reduce import Segments

RULES: dict[str, Callable[[Function, Arguments], Any]] = {
    **lines.RULES,
    **scans.RULES,
    **sorts.RULES,
    **selections.RULES,
    **counts.RULES,
    **segments.RULES,
}


def run(function: Function, arguments: Arguments) -> Any:
    if not torch.compiler.is_compiling():  # a compiled call is checked as it is traced
        _check(function, arguments)
    out = arguments.get("out")
    if out is not None:
        arguments = {**arguments, "out": None}
        if "dtype" in arguments and arguments["dtype"] is None:
            arguments["dtype"] = out.dtype
    result = RULES.get(function.__name__, lines.replicated)(function, arguments)
    if out is None:
        return result
    _check_out(out, result)
    for target, value in zip(tensors_in(out), tensors_in(result), strict=True):
        target.copy_(value)
    return out if isinstance(out, Tensor) else type(result)(out)


def _check_out(out: Any, result: Any) -> None:
    for target, value in zip(tensors_in(out), tensors_in(result), strict=True):
        if not isinstance(target, DTensor):
            raise TypeError("out must hold DTensors if the input does")
        if target.shape != value.shape:
            raise RuntimeError(f"out is a DTensor, which cannot be resized to {list(value.shape)}")


def _stand_in_sizes(arguments: Arguments) -> Arguments:
    """For those that the call would read from its data."""
    missing, segments = {name for name, value in arguments.items() if value is None}, arguments.get("segments")
    sizes: Arguments = dict.fromkeys(missing & {"size", "output_size" if "indices" in missing else "num_segments"}, 1)
    if "output_size" in sizes and segments is not None:
        del sizes["output_size"]
    if "length" in missing:
        sizes.update(length=arguments["minlength"] or 1, minlength=0)
    return sizes


def _check(function: Function, arguments: Arguments) -> None:
    """Makes the call on meta tensors of the global shapes, so that all ranks raise alike, before any of them sends."""
    mesh, tensors = mesh_of(arguments), [each for value in arguments.values() for each in tensors_in(value)]
    if any(isinstance(each, DTensor) and each.device_mesh != mesh for each in tensors):
        raise RuntimeError("all DTensors must be on one mesh")

    def on_meta(tensor: Tensor, shape: Any = None) -> Tensor:
        if tensor.device.type != mesh.device_type:  # which is an error, unless it is a scalar
            return tensor
        shape = tensor.shape if shape is None else shape
        return torch.empty(shape, dtype=tensor.dtype, device="meta", requires_grad=tensor.requires_grad)

    sizes, out = _stand_in_sizes(arguments), arguments.get("out")
    checked = {
        name: value.to("meta") if isinstance(value, Segments) else map_results(on_meta, value)
        for name, value in {**arguments, **sizes}.items()
    }
    if out is not None:  # an empty one is resized without a warning
        checked["out"] = map_results(lambda tensor: on_meta(tensor, (0,)), out)
    try:
        with unobserved():
            result = function(**checked)
    except RuntimeError as error:
        if "meta tensor" in str(error):  # it needs a value, such as a number that came as a tensor
            return
        raise
    if out is not None and not sizes:
        _check_out(out, result)
