"""Turns a prepared kernel into the function that serves every call of its class of sizes."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import check_tensor
from gpuprims.runtime.dispatch.recording import Call
from gpuprims.runtime.problem import ANY_TENSOR, Launch, Problem, TensorSpec, empty_on
from gpuprims.runtime.symbolic import later
from gpuprims.runtime.torch_internals import exchange_device, increment_version, is_view, maybe_exchange_device

Result = Any  # a tensor, or a tuple of them for an operation with several outputs
Run = Callable[..., Result]  # takes the operands, then the tensors of `out=`


@dataclass(slots=True)
class Plan:
    run: Run
    call: Call  # what it runs, for the record; its problem has the sizes that came first
    needs_gradient: bool = False


def as_tuple(result: Result) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def wrap_launch(
    problem: Problem,
    launch: Launch | None,
    reference: Callable[..., Result],
    operands: Sequence[Any],
    out: Sequence[Tensor],
) -> Run:
    """`operands` and `out` lend their metadata only. Without a launch, `reference` computes the result."""
    plan = _run_reference(problem, reference) if launch is None else _run_into_new(problem, launch)
    if out:
        fits = all(spec.matches(tensor) for spec, tensor in zip(problem.outputs, out, strict=True))
        plan = _run_into_out(problem, launch if fits else None, plan, operands, out)
    if problem.device.type == "cuda" and torch.cuda.device_count() > 1:
        plan = _on_device(problem.device.index, plan)
    return plan


def _run_reference(problem: Problem, reference: Callable[..., Result]) -> Run:
    current_problem = later(problem)

    def plan(*operands: Any) -> Result:
        problem = current_problem()
        results = tuple(
            result if spec.matches(result) else spec.empty(problem.device).copy_(result)
            for result, spec in zip(as_tuple(reference(problem, *operands)), problem.outputs, strict=True)
        )
        # Autograd forbids in-place changes to a view that a custom function made; a detached one is no view.
        results = tuple(result.detach() if is_view(result) else result for result in results)
        return results if len(results) > 1 else results[0]

    return plan


def copying_inputs(problem: Problem, launch: Launch, operands: Sequence[Any]) -> Launch:
    """Copy the operands that are not as `problem.inputs` wants them. It nests calls, so it is part of a preparation."""
    copies = [
        (at, problem.allocator(spec), problem.prepare_copy(TensorSpec.of(operands[at]), spec))
        for at, spec in enumerate(problem.inputs)
        if spec and not spec.matches(operands[at])
    ]
    if not copies:
        return launch

    def launch_on_copies(*arguments: Any) -> None:
        conformed = list(arguments)
        for at, allocate, copy in copies:
            conformed[at] = allocate()
            copy(arguments[at], conformed[at])
        launch(*conformed)

    return launch_on_copies


def _run_into_new(problem: Problem, launch: Launch) -> Run:
    empty, outputs = empty_on(problem.device), later(tuple(map(tuple, problem.outputs)))

    def plan_of_one(*operands: Any) -> Tensor:
        result = empty(*outputs()[0])
        launch(*operands, result)
        return result

    def plan_of_many(*operands: Any) -> tuple[Tensor, ...]:
        results = tuple(itertools.starmap(empty, outputs()))
        launch(*operands, *results)
        return results

    return plan_of_many if len(problem.outputs) > 1 else plan_of_one


def _on_device(index: int, plan: Run) -> Run:
    def guarded_plan(*arguments: Any) -> Result:
        previous = exchange_device(index)
        try:
            return plan(*arguments)
        finally:
            maybe_exchange_device(previous)

    return guarded_plan


def _run_into_out(
    problem: Problem, launch: Launch | None, compute: Run, operands: Sequence[Any], out: Sequence[Tensor]
) -> Run:
    """Launch straight into `out` where that is safe, and otherwise copy the result there."""
    count = len(operands)
    # Each output, with the inputs that could share its memory. One overlaps it if its address minus the output's lies
    # strictly between two gaps: minus its own bytes, and the output's bytes.
    targets = []
    for target, written in enumerate(map(TensorSpec.of, out), count):
        sources = [
            (
                source,
                TensorSpec.of(operand).span * -operand.dtype.itemsize,
                source < problem.in_place_operands and written.matches(operand),
            )
            for source, operand in enumerate(operands)
            if isinstance(operand, ANY_TENSOR) and operand.device == problem.device and operand.device.type != "meta"
        ]
        targets.append((target, written.span * written.dtype.itemsize, tuple(sources)))
    current_targets, written_to = later(tuple(targets)), count if len(out) == 1 else slice(count, None)

    def plan(*arguments: Any) -> Result:
        direct = launch
        for target, max_gap, sources in current_targets():
            address = arguments[target].data_ptr()
            for source, min_gap, may_coincide in sources:
                gap = arguments[source].data_ptr() - address
                if min_gap < gap < max_gap and (gap or not may_coincide):
                    if problem.is_elementwise:
                        _refuse_overlap(arguments[source], arguments[target])
                    direct = None
        if direct is None:
            copy_to_out(compute(*arguments[:count]), arguments[count:], arguments[:count])
        else:
            increment_version(arguments[count:])
            direct(*arguments)
        return arguments[written_to]

    return plan


def _refuse_overlap(operand: Tensor, out: Tensor) -> None:
    """Tensors with gaps may interleave without sharing an item, so torch refuses only dense ones."""
    read, written = TensorSpec.of(operand), TensorSpec.of(out)
    same_items = operand.data_ptr() == out.data_ptr() and (read.numel, read.strides) == (written.numel, written.strides)
    if read.numel and written.numel and read.is_dense and written.is_dense and not same_items:
        raise RuntimeError("out overlaps an input in part: some of their elements refer to a single memory location")


def check_out(problem: Problem, out: Sequence[Tensor]) -> None:
    for tensor, spec in zip(out, problem.outputs, strict=True):
        check_tensor(tensor, "out", problem.device)
        if isinstance(tensor, Tensor) and tensor.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError("out is an inference tensor, which cannot be updated outside inference mode")
        if tensor.dtype != spec.dtype and not (problem.is_elementwise and torch.can_cast(spec.dtype, tensor.dtype)):
            raise RuntimeError(f"out has dtype {tensor.dtype}, and a result of {spec.dtype} can't be cast to it")


def copy_to_out(result: Result, out: Sequence[Tensor], operands: Sequence[Any]) -> None:
    for tensor, value in zip(out, as_tuple(result), strict=True):
        if tensor.shape != value.shape:
            if any(tensor is operand for operand in operands):
                raise RuntimeError(f"out is an input, and its shape doesn't match the result's {tuple(value.shape)}")
            if tensor.numel() and not torch.compiler.is_compiling():
                warnings.warn(f"out was resized from {tuple(tensor.shape)} to {tuple(value.shape)}", stacklevel=6)
            tensor.resize_(value.shape)
            if not value.is_contiguous():
                tensor.as_strided_(value.shape, value.stride())
        tensor.copy_(value)
