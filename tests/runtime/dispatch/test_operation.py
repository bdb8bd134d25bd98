"""Operation takes its arity from the schema. The one here has a list between two tensors, and three results."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from support import assert_equal

import gpuprims
from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.runtime.dispatch.operation import OPERATIONS, Operation
from gpuprims.runtime.dispatch.schema import Schema
from gpuprims.runtime.problem import Problem, TensorSpec


@dataclass
class Scaled(Problem):
    factor: int


def describe(first, rest, last, factor, *, out):
    return Scaled(first.device, (), (TensorSpec.contiguous(first.shape, first.dtype),) * 3, factor)


def reference(problem, first, rest, last):
    return first * problem.factor, sum(rest), first * 0 if last is None else -last


def save(ctx, result, arguments):
    ctx.factor, ctx.count = arguments.factor, len(arguments.rest)


def backward(ctx, scaled, total, negated):
    return {"last": -negated, "first": scaled * ctx.factor, "rest": [total] * ctx.count}


SCHEMA = "three_results(Tensor first, Tensor[] rest, Tensor? last, int factor) -> (Tensor, Tensor, Tensor)"
operation = Operation("example", SCHEMA, describe, reference, Gradient(save, backward))
del OPERATIONS["gpuprims::three_results"]  # other tests run every operation of the package


def call(first, second, third, last):
    return operation.call(factor=2, last=last, rest=[second, third], first=first)


@pytest.mark.parametrize("function", [call, torch.compile(call, fullgraph=True, backend="aot_eager")])
def test_results_and_gradients(function):
    inputs = [torch.tensor([value], requires_grad=True) for value in (1.0, 2.0, 3.0, 4.0)]
    results = function(*inputs)
    assert_equal(torch.cat(results), [2, 5, -4])
    assert_equal(
        torch.cat(torch.autograd.grad(results, inputs, torch.tensor([[1.0], [10], [100]]).unbind())), [2, 10, 10, -100]
    )


def test_out_and_lists_of_any_length():
    x, out = torch.ones(1), torch.zeros(3, 1).unbind()
    for count in (1, 3):
        operation.call(first=x, rest=[x] * count, factor=5, out=out)
        assert_equal(torch.cat(out), [5, count, 0])
    with pytest.raises(TypeError, match="3 Tensors"):
        operation.call(first=x, rest=[x], factor=5, out=out[:2])


def test_parameters_go_by_name():
    with pytest.raises(TypeError, match="facter"):
        operation.call(first=torch.ones(1), rest=[], facter=1)
    with pytest.raises(ValueError, match="must come first"):
        Schema("late(int dim, Tensor input) -> Tensor")


def test_private_names_of_torch_stand_in_one_module():
    private = re.compile(r"\b(?:torch|forward_ad)(?:\.\w+)*\._[a-zA-Z]|from torch\S* import .*\b_[a-zA-Z]")
    users = [path.name for path in Path(gpuprims.__file__).parent.rglob("*.py") if private.search(path.read_text())]
    assert users == ["torch_internals.py"]
