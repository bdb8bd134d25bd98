"""The public functions on DTensors: our kernels on each rank's shard, with torch.distributed's collectives between.

A rule takes a public function and its arguments by name. A function without one runs on replicated input.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from gpuprims.distributed import counts, lines, scans, segments, selections, sorts
from gpuprims.distributed.layout import Arguments, Function, mesh_of
from gpuprims.runtime.containers import map_tensors, tensors_in
from gpuprims.runtime.dispatch.dtensors import tensor_parameters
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
_NUMBER_IF_0D = {("histogram", "bins"), ("segment_reduce", "initial")}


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
    """Arbitrary values for the sizes that the call would otherwise read from its data."""
    missing, segments = {name for name, value in arguments.items() if value is None}, arguments.get("segments")
    sizes: Arguments = dict.fromkeys(missing & {"size", "output_size" if "indices" in missing else "num_segments"}, 1)
    if isinstance(segments, Segments) and (segments.indices is not None or segments.gather is not None):
        sizes.pop("output_size", None)  # their shapes give it
    if "length" in missing:
        sizes.update(length=arguments["minlength"] or 1, minlength=0)
    return sizes


def _is_read_as_numbers(function: Function, name: str, value: Any) -> bool:
    """Whether the function reads a tensor that is given for this parameter, as it does for `k` or `range`."""
    if (function.__name__, name) in _NUMBER_IF_0D and isinstance(value, Tensor):
        return value.dim() == 0
    return name not in tensor_parameters(function)


def _check(function: Function, arguments: Arguments) -> None:
    """Makes the call on meta tensors of the global shapes, so that all ranks raise alike, before any sends its data."""
    mesh, tensors = mesh_of(arguments), [each for value in arguments.values() for each in tensors_in(value)]
    if any(isinstance(each, DTensor) and each.device_mesh != mesh for each in tensors):
        raise RuntimeError("all DTensors must be on one mesh")

    def on_meta(tensor: Tensor, shape: Any = None) -> Tensor:
        if tensor.device.type != mesh.device_type:  # which is an error, unless it is a scalar
            return tensor
        shape = tensor.shape if shape is None else shape
        return torch.empty(shape, dtype=tensor.dtype, device="meta", requires_grad=tensor.requires_grad)

    def stand_in(name: str, value: Any) -> Any:
        if name == "out":  # an empty one is resized without a warning
            return map_tensors(lambda tensor: on_meta(tensor, (0,)), value)
        if isinstance(value, Segments):
            return value.to("meta")
        if _is_read_as_numbers(function, name, value):
            return map_tensors(lambda tensor: tensor.full_tensor() if isinstance(tensor, DTensor) else tensor, value)
        return map_tensors(on_meta, value)

    sizes = _stand_in_sizes(arguments)
    checked = {name: stand_in(name, value) for name, value in (arguments | sizes).items()}
    with unobserved():
        result = function(**checked)
    if arguments.get("out") is not None and not sizes:
        _check_out(arguments["out"], result)
