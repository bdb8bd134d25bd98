"""The one mechanism that presents a primitive to torch, and to other primitives.

A call takes the cheapest route that serves it:

    plain tensors                          a cached plan, with no dispatcher
    plain tensors that need a gradient     an autograd.Function around that plan
    tracing, vmap, modes and subclasses    the registered op torch.ops.gpuprims.<name>
    torch.func's derivatives, forward AD   the torch backend, whose ops carry their own rules
    from another kernel                    a plan that was made with that kernel's own

A default device is a mode that changes only torch's factories, so it takes the first two routes.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy
import torch
from torch import Tensor, is_grad_enabled, is_inference_mode_enabled
from torch.compiler import is_dynamo_compiling

from gpuprims.runtime.backend import preference, use_backend
from gpuprims.runtime.compiler.fallback import BuildError, fall_back
from gpuprims.runtime.dispatch import building, jit_trace
from gpuprims.runtime.dispatch.batching import Batching
from gpuprims.runtime.dispatch.gradient import Gradient, register_gradient
from gpuprims.runtime.dispatch.modes import has_subclass, is_eager, is_plain, needs_gradient, needs_torchs_derivatives
from gpuprims.runtime.dispatch.plan import Plan, Result, as_tuple, check_out, copy_to_out, wrap_launch
from gpuprims.runtime.dispatch.plan_cache import Found, PlanCache, make_symbolic
from gpuprims.runtime.dispatch.preparation import current_preparation, dry_run_gpu
from gpuprims.runtime.dispatch.recording import observed, observers
from gpuprims.runtime.dispatch.registry import choose, torch_call
from gpuprims.runtime.dispatch.schema import Schema, Values
from gpuprims.runtime.problem import Problem, TensorSpec, TensorStandIn
from gpuprims.runtime.symbolic import Trace, running
from gpuprims.runtime.torch_internals import (
    is_in_a_mode,
    is_only_mode_a_default_device,
    is_profiling,
    profiler_range,
    set_grad_enabled,
    without_function_modes,
)

_library = torch.library.Library("gpuprims", "DEF")
OPERATIONS: dict[str, "Operation"] = {}
_IMMUTABLE = (int, float, str, torch.dtype, numpy.generic, type(None))


def forget_plans() -> None:
    """After the registry has changed."""
    for operation in OPERATIONS.values():
        operation._plans.clear()


class Operation:
    """`describe(*parameters, out=...)` checks a call and gives its Problem, for symbolic sizes too.
    `reference(problem, *operands)` is the torch backend. It serves torch.vmap too, where `batching` cannot.

    `call` and `nest` take the schema's parameters and `out` by name; optional ones default to None.

    `call` returns the result. A kernel that builds on this operation calls `nest` as it is prepared, with a TensorSpec
    for each tensor. It gets a function of just those tensors, in the schema's order with `out` last.

    Messages call it `title`, for an op whose name users do not know.
    """

    def __init__(
        self,
        primitive: str,
        schema: str,
        describe: Callable[..., Problem],
        reference: Callable[..., Result],
        gradient: Gradient | None = None,
        batching: Batching | None = None,
        title: str | None = None,
    ) -> None:
        self.primitive, self.schema = primitive, Schema(schema)
        self.name = self.schema.name
        self._title, self._split_options = title or self.name, self.schema.split_options
        self.call, self.nest = self.schema.by_name(self._call), self.schema.by_name(self._nest)
        self._describe, self._torch_backend, self._batching = describe, reference, batching
        self._has_one_result = self.schema.result_count == 1
        self._label = f"gpuprims::{self.name}"
        OPERATIONS[self._label] = self
        self._plans: PlanCache = PlanCache()
        self._apply: Any = None

        _library.define(self.schema.registered_text, tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(self.name, self._as_kernel(self._run_op), "CompositeExplicitAutograd")
        torch.library.register_fake(self._label, self._as_kernel(self._run_fake), lib=_library)
        # Unlike register_vmap, this gets the tensors still batched, as the torch backend needs them.
        _library.impl(self.name, self._as_kernel(self._run_batched), "FuncTorchBatched")
        if self.schema.returns_list:  # the vmap of autograd's batched gradients can loop only over other ops
            _library.impl(self.name, self._as_kernel(self._run_batched), "Batched")
        self._op = getattr(torch.ops.gpuprims, self.name).default
        if gradient is None:
            _library.impl(self.name, torch.library.fallthrough_kernel, "Autograd")
        else:
            self._apply = register_gradient(gradient, self.schema, self._op, _library)

    def _call(self, operands: Values, options: Values, out: Any) -> Result:
        """Every line here shows in the time of a small call."""
        outs = () if out is None else (out,) if self._has_one_result else self._as_outputs(out)
        # The cache's guards see the other things that is_eager looks for.
        if is_dynamo_compiling():
            return self._call_indirectly(operands, options, outs)
        arguments = operands + outs
        if is_in_a_mode():
            if has_subclass(arguments) or not is_only_mode_a_default_device():
                return self._call_indirectly(operands, options, outs)
            with without_function_modes():
                return self._call(operands, options, out)
        constants, sizes = self._split_options(*options)
        dtype = getattr(operands[0], "dtype", None)  # only to spread the plans over more keys
        # To the guards, an inference tensor outside inference mode looks like an ordinary one inside it.
        out_mode = None if out is None else is_inference_mode_enabled()
        key = (preference.backend, is_grad_enabled(), constants, dtype, len(operands), out_mode)
        found = self._plans.find(key, arguments + sizes)
        if found is None:
            if not is_eager() or not all(map(is_plain, arguments)):
                return self._call_indirectly(operands, options, outs)
            self._refuse_gradient(arguments, outs)
            found = self._add_plan(key, operands, options, outs)
        try:
            if observers or is_profiling():
                with profiler_range(self._label), observed(found[0].call):
                    return self._run(found, arguments, options)
            return self._run(found, arguments, options)
        except BuildError as error:
            self._give_up_backend(error)
        return self._call(operands, options, out)

    def _run(self, found: Found, arguments: Values, options: Values) -> Result:
        outer_frame = running.frame  # a launch may call torch, and so under accelerate() another plan
        plan, running.frame = found
        try:
            return self._apply(*arguments, (plan.run, options)) if plan.needs_gradient else plan.run(*arguments)
        finally:
            running.frame = outer_frame

    def _give_up_backend(self, error: BuildError) -> None:
        """Triton compiles only once it has the arguments, so it fails in a launch. The call then starts over.

        Its inputs are still intact, provided that a launch which works in place writes with its last kernel only.
        """
        fall_back(error, preference.backend)
        self._plans.clear()

    def _nest(self, operands: Values, options: Values, out: Any) -> Callable[..., Result]:
        parent = current_preparation.get()
        outs = () if out is None else (out,) if type(out) is not tuple else out
        positions = [at for at, value in enumerate(operands + outs) if isinstance(value, TensorSpec)]
        template = [TensorStandIn(x, parent.device) if isinstance(x, TensorSpec) else x for x in operands + outs]
        operands, outs = tuple(template[: len(operands)]), tuple(template[len(operands) :])
        plan = self._make_plan(operands, options, outs, parent.preferred)
        parent.children.append(plan.call)

        def run(*tensors: Tensor) -> Result:
            arguments = template.copy()
            for at, tensor in zip(positions, tensors, strict=True):
                arguments[at] = tensor
            return plan.run(*arguments)

        return run

    def _as_outputs(self, out: Any) -> Values:
        if not isinstance(out, (tuple, list)) or len(out) != self.schema.result_count:
            raise TypeError(f"out must be a tuple of {self.schema.result_count} Tensors, one for each result")
        return tuple(out)

    def _refuse_gradient(self, arguments: Values, out: Values) -> None:
        if out and needs_gradient(arguments):
            raise RuntimeError(
                f"{self.name}(): functions with out=... arguments don't support automatic differentiation, "
                "but one of the arguments requires grad"
            )

    def _check(self, operands: Values, options: Values, out: Values) -> Problem:
        problem = self._describe(*self.schema.group(operands), *options, out=out)
        if out:
            check_out(problem, out)
        return problem

    def _make_plan(self, operands: Values, options: Values, out: Values, preferred: str) -> Plan:
        problem = self._check(operands, options, out)
        call, launch = choose(self.primitive, self.name, problem, preferred, operands)
        reference = _empty_result if problem.device.type == "meta" else self._reference
        return Plan(wrap_launch(problem, None if dry_run_gpu.get() else launch, reference, operands, out), call)

    def _add_plan(self, key: Hashable, operands: Values, options: Values, out: Values) -> Found:
        """Plans this very call, which checks it and builds its kernels, and then plans for all sizes like its own."""
        preferred, (constants, sizes) = preference.backend, self._split_options(*options)
        kind = _kind_of_call(constants, operands + out)
        plan = building.with_kernels(lambda: self._make_plan(operands, options, out, preferred), self._title, kind)
        plan.needs_gradient = self._apply is not None and needs_gradient(operands)
        if not _can_keep(plan, options, sizes):
            return plan, []
        trace, count = Trace(), len(operands)
        with trace.recording():
            arguments, unknown = make_symbolic(trace, operands + out, sizes)
            options = self.schema.with_sizes(options, unknown)
            plan.run = self._make_plan(arguments[:count], options, arguments[count:], preferred).run
        return self._plans.add(key, operands + out, sizes, trace.compile(), plan)

    def _reference(self, problem: Problem, *operands: Any) -> Result:
        with use_backend("torch"):  # so that under accelerate() it reaches torch's own kernels
            return self._torch_backend(problem, *self.schema.group(operands))

    def _run_reference(self, operands: Values, options: Values) -> Result:
        with observed(torch_call(self.primitive, self.name, ["this transform works on torch's own ops"])):
            return self._reference(self._check(operands, options, ()), *operands)

    def _call_indirectly(self, operands: Values, options: Values, out: Values) -> Result:
        if not is_dynamo_compiling():  # the dispatcher's own errors say less
            if torch.jit.is_tracing():
                return self._call_traced(operands, options, out)
            self._check(operands, options, out)
        self._refuse_gradient(operands + out, out)
        if not is_dynamo_compiling() and needs_torchs_derivatives(operands):
            result = self._run_reference(operands, options)
        else:
            result = self._call_op(operands, options, preference.backend)
        if not out:
            return result
        copy_to_out(result, out, operands)
        return out[0] if self._has_one_result else out

    def _call_traced(self, operands: Values, options: Values, out: Values) -> Result:
        values = [*self.schema.group(operands), *options]
        numbers = {at: values[at] for at in self.schema.number_positions if isinstance(values[at], Tensor)}
        for at, number in numbers.items():
            values[at] = jit_trace.untraced(number.item)
        operands, options = self.schema.split(values)
        jit_trace.untraced(self._check, operands, options, out)
        self._refuse_gradient(operands + out, out)
        result = self._call_op(operands, options, preference.backend)
        for at, number in numbers.items():
            jit_trace.link_number(as_tuple(result)[0], at, number, at in self.schema.integer_positions)
        if not out:
            return result
        for tensor, value in zip(out, as_tuple(result), strict=True):
            torch.alias_copy(value.to(tensor.dtype), out=tensor)  # a trace cannot hold resize_, but this resizes
        return out[0] if self._has_one_result else out

    def _call_op(self, operands: Values, options: Values, backend: str) -> Result:
        return self.schema.from_op(self._op(*self.schema.encode(operands, options, backend)))

    # The registered op's kernels.

    def _as_kernel(self, run: Callable[..., Result]) -> Callable[..., Result]:
        return (lambda *arguments: self.schema.to_op(run(*arguments))) if self.schema.returns_list else run

    def _run_op(self, *arguments: Any) -> Result:
        operands, options, backend = self.schema.decode(arguments)
        if backend != preference.backend:  # a failure to build is an error only on the backend that was asked for
            with use_backend(backend):
                return self._run_op(*arguments)
        constants, sizes = self._split_options(*options)
        key, was_enabled = (backend, constants, getattr(operands[0], "dtype", None), len(operands)), is_grad_enabled()
        set_grad_enabled(False)
        try:
            found = self._plans.find(key, operands + sizes) or self._add_plan(key, operands, options, ())
            if observers:
                with observed(found[0].call):
                    return self._run(found, operands, options)
            return self._run(found, operands, options)
        except BuildError as error:
            self._give_up_backend(error)
        finally:
            set_grad_enabled(was_enabled)
        return self._run_op(*arguments)

    def _run_fake(self, *arguments: Any) -> Result:
        operands, options, _ = self.schema.decode(arguments)
        return _empty_result(self._check(operands, options, ()))

    def _run_batched(self, *arguments: Any) -> Result:
        operands, options, backend = self.schema.decode(arguments)
        if self._batching and self._batching.fits(self.schema, operands):
            return self._batching.run(self._call_op, self.schema, operands, options, backend)
        return self._run_reference(operands, options)


def _kind_of_call(constants: Values, arguments: Values) -> Values:
    """An empty input makes a kind of its own, since it nests fewer calls."""
    operands = [(each.dtype, each.numel() == 0) if isinstance(each, Tensor) else type(each) for each in arguments]
    return *[each for each in constants if isinstance(each, _IMMUTABLE)], *operands


def _can_keep(plan: Plan, options: Values, sizes: Values) -> bool:
    """The value of a tensor or an array can change. A dry run neither leaves plans nor finds any for meta tensors."""
    is_real = plan.call.problem is not None and plan.call.problem.device.type != "meta" and not dry_run_gpu.get()
    has_plain_sizes = all(size is None or type(size) is int for size in sizes)
    return is_real and has_plain_sizes and all(isinstance(option, _IMMUTABLE) for option in options)


def _empty_result(problem: Problem, *operands: Any) -> Result:
    results = tuple(spec.empty(problem.device) for spec in problem.outputs)
    return results if len(results) > 1 else results[0]
