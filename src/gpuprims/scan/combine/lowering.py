"""Turns the torch calls of a `combine` into a program.

The calls are replayed on small CPU tensors, so that torch resolves their aliases, options and dtypes. Each ATen op that
they reach is written out by a rule of rules.py, or else taken apart by torch's own decomposition.
"""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.dispatch.schema import parse_number
from gpuprims.runtime.torch_internals import DispatchMode, constant_in_graphs, decomposition_of
from gpuprims.scan.combine.program import SCALAR_DTYPES, Builder, scalar_dtypes
from gpuprims.scan.combine.rules import Scalar, Value, apply_rule, convert, has_rule

REFERENCE = "reference"  # to a state's part or an earlier step, by its number

Argument = tuple[str, Any]  # a reference, a number as text, or an option
Step = tuple[Any, tuple[Argument, ...], tuple[tuple[str, Argument], ...]]  # a function, or the name of a method


class _Replay(DispatchMode):
    def __init__(self, dtypes: tuple[torch.dtype, ...]) -> None:
        super().__init__()
        if unsupported := [dtype for dtype in dtypes if str(scalar_dtypes(dtype)[0]) not in SCALAR_DTYPES]:
            raise NotImplementedError(f"associative_scan takes no {unsupported[0]}")
        self.builder = Builder([scalar for dtype in dtypes for scalar in scalar_dtypes(dtype)])
        self.values: dict[Tensor, Value] = {}  # a tensor's hash is its identity
        self.tensors: list[Any] = []
        scalars = (Scalar(self.builder, number) for number in range(len(self.builder.dtypes)))
        for dtype in (*dtypes, *dtypes):
            wide = scalar_dtypes(dtype)[0]
            self.tensors.append(torch.ones(2, dtype=wide.to_complex() if dtype.is_complex else wide, device="cpu"))
            self.values[self.tensors[-1]] = tuple([next(scalars) for _ in scalar_dtypes(dtype)])

    def run(self, steps: tuple[Step, ...]) -> "_Replay":
        for function, args, keywords in steps:
            name = function.strip("_") if isinstance(function, str) else function.__name__
            call = getattr(Tensor, function) if isinstance(function, str) else function
            try:
                if name == "detach":
                    raise NotImplementedError("the gradient of a scan cannot stop inside it")
                with self:
                    result = call(*map(self._argument, args), **{key: self._argument(x) for key, x in keywords})
                if not isinstance(result, Tensor) or result.dim() > 1:
                    raise NotImplementedError("it gives no single tensor of the state's shape")
            except (RuntimeError, TypeError, ValueError, IndexError) as error:
                raise NotImplementedError(f"combine calls {name}, which a scan cannot compile: {error}") from None
            self.tensors.append(result)
        return self

    def _argument(self, argument: Argument) -> Any:
        kind, value = argument
        return self.tensors[value] if kind == REFERENCE else parse_number(value) if kind == "number" else value

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        is_in_place = name.endswith("_") and not name.endswith("__")
        if not has_rule(name := name.removesuffix("_") if is_in_place else name):
            if is_in_place or not (decomposition := decomposition_of(op)):
                raise NotImplementedError(f"{name} is not among its elementwise operations")
            with self:
                return decomposition(*args, **kwargs)
        # The items are ones throughout, so that no integer is divided by zero.
        examples = [x if not isinstance(x, Tensor) or is_in_place else torch.ones_like(x) for x in args]
        result = op(*examples, **kwargs)
        self.values[result] = apply_rule(name, self.builder, result.dtype, self.values, args, kwargs)
        return result


def _in_a_clean_thread[Result](function: Callable[[], Result]) -> Result:
    """Whatever modes, transforms and tracers the caller is under belong to its own thread."""
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work).start()
    return outcome.result()


@functools.lru_cache(256)
def _dtype_after(
    dtypes: tuple[torch.dtype, ...], steps: tuple[Step, ...], number: int, default: torch.dtype
) -> torch.dtype:
    return _in_a_clean_thread(lambda: _Replay(dtypes).run(steps).tensors[number].dtype)


def _program_of(dtypes: tuple[torch.dtype, ...], steps: tuple[Step, ...], results: tuple[int, ...]) -> str:
    replay, scalars = _Replay(dtypes).run(steps), list[int]()
    for at, (number, dtype) in enumerate(zip(results, dtypes, strict=True)):
        result = replay.tensors[number]
        if not torch.can_cast(result.dtype, dtype):
            raise TypeError(f"combine gives {result.dtype} for part {at} of the state, which holds {dtype}")
        scalars += [scalar.number for scalar in convert(replay.builder, replay.values[result], dtype)]
    return replay.builder.finish(scalars).encode()


@functools.lru_cache(256)
def _lower(
    dtypes: tuple[torch.dtype, ...], steps: tuple[Step, ...], results: tuple[int, ...], default: torch.dtype
) -> str:
    return _in_a_clean_thread(lambda: _program_of(dtypes, steps, results))


# torch.compile would trace through a cache, so these two stand before them. Integers divide in the default dtype.
@constant_in_graphs
def dtype_after(dtypes: tuple[torch.dtype, ...], steps: tuple[Step, ...], number: int) -> torch.dtype:
    return _dtype_after(dtypes, steps, number, torch.get_default_dtype())


@constant_in_graphs
def lower(dtypes: tuple[torch.dtype, ...], steps: tuple[Step, ...], results: tuple[int, ...]) -> str:
    return _lower(dtypes, steps, results, torch.get_default_dtype())
