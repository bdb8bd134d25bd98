"""The one mechanism that presents a primitive to torch.

A call takes the cheapest route that serves it:

    plain tensors                          a cached plan, with no dispatcher
    plain tensors that need a gradient     an autograd.Function around that plan
    tracing, vmap, modes and subclasses    the registered op torch.ops.gpuprims.<name>
    torch.func's derivatives, forward AD   the torch backend, whose ops carry their own rules
"""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor, is_grad_enabled, is_inference_mode_enabled
from torch._C import (
    DispatchKey,
    _are_functorch_transforms_active,
    _dispatch_tls_is_dispatch_key_excluded,
    _is_torch_function_mode_enabled,
    _is_tracing,
)
from torch._C import _len_torch_dispatch_stack as _count_dispatch_modes
from torch._C._functorch import (
    TransformType,
    get_interpreter_stack,
    is_functorch_wrapped_tensor,
    is_legacy_batchedtensor,
)
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.backend import preference, use_backend
from gpuprims.runtime.batching import Batching
from gpuprims.runtime.case import Case
from gpuprims.runtime.checks import INT64_LIMIT, as_pair
from gpuprims.runtime.explanation import Chosen
from gpuprims.runtime.plan import Plan, Result, as_tuple, check_out, copy_to_out, make_plan
from gpuprims.runtime.plan_cache import PlanCache
from gpuprims.runtime.registry import Choice, choose, choose_on

_library = torch.library.Library("gpuprims", "DEF")
OPERATIONS: dict[str, "Operation"] = {}
_DTYPES_BY_NAME = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
_IMMUTABLE = (int, float, str, torch.dtype, numpy.generic, type(None))


class Gradient(NamedTuple):
    save: Callable[..., None]  # (ctx, result, *operands, *options)
    backward: Callable[..., tuple[Tensor | None, ...]]  # (ctx, *upstream) -> gradients of the leading operands


def forget_plans() -> None:
    """After the registry has changed."""
    for operation in OPERATIONS.values():
        operation._plans.clear()


def is_plain(value: object) -> bool:
    """Whether `value`, if it is a tensor, is no more than its memory."""
    if type(value) is Tensor or type(value) is Parameter:
        is_wrapped = is_legacy_batchedtensor(value) or is_functorch_wrapped_tensor(value)
        return not (value.is_neg() or value._is_zerotensor() or is_wrapped)
    return not isinstance(value, Tensor)


def is_eager() -> bool:
    """Whether nothing is watching or transforming torch calls on this thread."""
    return not (
        is_dynamo_compiling()
        or _count_dispatch_modes()
        or _is_torch_function_mode_enabled()
        or _is_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def needs_gradient(values: tuple[Any, ...]) -> bool:
    for value in values:  # any() of a generator takes three times as long
        if isinstance(value, Tensor) and value.requires_grad:
            return is_grad_enabled()
    return False


def may_need_gradient(values: tuple[Any, ...]) -> bool:
    """For choosing an op that has a derivative.

    Under vmap a tensor hides that it requires grad, and a torch.jit trace also serves later inputs that do.
    """
    is_hidden = is_grad_enabled() and _are_functorch_transforms_active()
    return is_hidden or needs_gradient(values) or torch.jit.is_tracing()


def untraced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function` unseen by torch.jit.trace, which would turn the sizes that it reads into tensors."""
    if not torch.jit.is_tracing():
        return function(*args, **kwargs)
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        return function(*args, **kwargs)
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def traceable_size(function: Callable[[Tensor], int]) -> Callable[[Tensor], Any]:
    """Make a size that depends on the data an op under torch.jit.trace. It then is a 0-d tensor, as other sizes are."""
    name = _library.define(f"{function.__name__}(Tensor input) -> Tensor")
    _library.impl(name, lambda input: torch.tensor(function(input), device="cpu"), "CompositeExplicitAutograd")
    op = getattr(torch.ops.gpuprims, name).default
    return lambda input: op(input) if torch.jit.is_tracing() else function(input)


def _link_traced_number(node: Any, position: int, number: Tensor, is_integer: bool) -> None:
    """torch.jit.trace records a custom op's numbers as constants. This makes `node` read one from its tensor."""
    kind, jit_type = ("aten::Int", torch.IntType) if is_integer else ("aten::ScalarImplicit", torch.NumberType)
    graph = torch._C._get_tracing_state().graph()
    conversion = graph.create(kind, [torch._C._get_value_trace(number)], 1)  # type: ignore[attr-defined]
    conversion.insertBefore(node)
    node.replaceInput(position, conversion.output().setType(jit_type.get()))


def _needs_text(number: Any) -> bool:
    """As a constant Scalar, AOTInductor takes only int64 and finite floats, and torch.jit.trace takes no bool."""
    if not torch.compiler.is_exporting():
        return isinstance(number, bool) and torch.jit.is_tracing()
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    if not isinstance(number, (int, float)) or not has_static_value(number):
        return isinstance(number, complex)
    return isinstance(number, bool) or not abs(number) < (INT64_LIMIT if isinstance(number, int) else math.inf)


def _parse_number(text: str) -> complex:
    if text in ("False", "True"):
        return text == "True"
    return complex(text) if "j" in text else float(text) if "n" in text else int(text)  # inf and nan have an n


def _needs_torchs_rules(values: tuple[Any, ...]) -> bool:
    if transforms := get_interpreter_stack():
        return forward_ad._current_level >= 0 or any(each.key() != TransformType.Vmap for each in transforms)
    # Under accelerate() a call comes from below autograd, where tangents cannot be asked for.
    if forward_ad._current_level < 0 or _dispatch_tls_is_dispatch_key_excluded(DispatchKey.AutogradFunctionality):
        return False
    tensors = [value for value in values if isinstance(value, Tensor) and not value.is_inference()]
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


class Operation:
    """Operands are tensors, numbers or None, and only their metadata picks the plan. Options pick it by value.

    `schema` lists the operands and then the options; a lone `Tensor[]` stands for all the operands.
    The registered op takes a `ScalarType` by name, since AOTInductor in torch 2.11 delivers the wrong one. For each
    `Scalar` it takes one more argument, which holds as text a value that a graph cannot hold as a number.
    `describe(*operands, *options, out=...)` checks a call and gives its Case, for symbolic sizes too.
    `reference(case, *operands)` is the torch backend. It serves torch.vmap too, where `batching` cannot.
    """

    def __init__(
        self,
        primitive: str,
        schema: str,
        operand_count: int | None,
        describe: Callable[..., Case],
        reference: Callable[..., Result],
        gradient: Gradient | None = None,
        batching: Batching | None = None,
    ) -> None:
        self.name = schema.partition("(")[0]
        self._primitive, self._operand_count = primitive, operand_count
        self._describe, self._torch_backend, self._batching = describe, reference, batching
        self._gives_pair = schema.endswith("(Tensor, Tensor)")
        self._label = f"gpuprims::{self.name}"
        OPERATIONS[self._label] = self
        self._plans = PlanCache()
        self._apply: Any = None

        parameters = torch._C.parse_schema(schema).arguments
        types = [str(parameter.real_type).removeprefix("Optional[").removesuffix("]") for parameter in parameters]
        self._dtype_positions, self._scalar_positions, self._integer_positions = (
            [at for at, name in enumerate(types) if name in names]
            for names in (("ScalarType",), ("number",), ("int", "SymInt"))
        )
        texts = "".join(f", str? {parameters[at].name}_text" for at in self._scalar_positions)
        # The backend is an argument so that a traced graph keeps the one that it was traced under.
        schema = schema.replace("ScalarType", "str").replace(") ->", f"{texts}, str backend) ->")
        _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(self.name, self._run_op, "CompositeExplicitAutograd")
        torch.library.register_fake(self._label, self._run_fake, lib=_library)
        # Unlike register_vmap, this gets the tensors still batched, as the torch backend needs them.
        _library.impl(self.name, self._run_batched, "FuncTorchBatched")
        self._op = getattr(torch.ops.gpuprims, self.name).default
        if gradient is None:
            _library.impl(self.name, torch.library.fallthrough_kernel, "Autograd")
        else:
            self._register_gradient(gradient)

    def call(self, operands: tuple[Any, ...], options: tuple[Any, ...] = (), out: Any = None) -> Result:
        """Return the result, in `out` if there is one. Every line here shows in the time of a small call."""
        outs = () if out is None else as_pair(out) if self._gives_pair else (out,)
        # The cache's guards see the other things that is_eager looks for.
        if (
            is_dynamo_compiling()
            or _count_dispatch_modes()
            or _is_torch_function_mode_enabled()
            or forward_ad._current_level >= 0
        ):
            return self._call_indirectly(operands, options, outs)
        arguments = operands + outs
        shape = getattr(operands[0], "shape", None)  # only to spread the plans over more keys
        typed = options and (*options, *map(type, options))  # True and 1.0 equal 1, but are no dim
        # To the guards, an inference tensor outside inference mode looks like an ordinary one inside it.
        out_mode = None if out is None else is_inference_mode_enabled()
        key = (preference.backend, preference.explaining, is_grad_enabled(), typed, shape, len(operands), out_mode)
        plan = self._plans.find(key, arguments)
        if plan is None:
            if not is_eager() or not all(map(is_plain, arguments)):
                return self._call_indirectly(operands, options, outs)
            self._refuse_gradient(arguments, outs)
            plan = self._make_plan(operands, options, outs)
            if self._apply is not None and needs_gradient(operands):
                plan = functools.partial(self._record, (plan, options))
            self._keep(key, options, arguments, plan)
        if profiler._is_profiler_enabled:
            with _RecordFunctionFast(self._label):
                return plan(*arguments)
        return plan(*arguments)

    def choose_on(self, gpu: Gpu, arguments: tuple[Any, ...]) -> Choice:
        """Prepare the kernel that the registered op would take on `gpu`, wherever its `arguments` are."""
        operands, options, backend = self._unpack(arguments)
        return choose_on(gpu, self._primitive, self._check(operands, options, ()), backend)[0]

    def _record(self, job: tuple[Plan, tuple[Any, ...]], *operands: Any) -> Result:
        return self._apply(*operands, job)

    def _reference(self, case: Case, *operands: Any) -> Result:
        with use_backend("torch"):  # so that under accelerate() it reaches torch's own kernels
            return self._torch_backend(case, *operands)

    def _keep(self, key: Hashable, options: tuple[Any, ...], arguments: tuple[Any, ...], plan: Plan) -> None:
        # The value of a tensor or an array can change, and explain must reach the choice every time.
        if not preference.explaining and all(isinstance(option, _IMMUTABLE) for option in options):
            self._plans.add(key, arguments, plan)

    def _refuse_gradient(self, arguments: tuple[Any, ...], out: tuple[Any, ...]) -> None:
        if out and needs_gradient(arguments):
            raise RuntimeError(
                f"{self.name}(): functions with out=... arguments don't support automatic differentiation, "
                "but one of the arguments requires grad"
            )

    def _check(self, operands: tuple[Any, ...], options: tuple[Any, ...], out: tuple[Any, ...]) -> Case:
        case = self._describe(*operands, *options, out=out)
        if out:
            check_out(case, out)
        return case

    def _make_plan(self, operands: tuple[Any, ...], options: tuple[Any, ...], out: tuple[Any, ...]) -> Plan:
        case = self._check(operands, options, out)
        choice, launch = choose(self._primitive, case, preference.backend)
        if preference.explaining:
            raise Chosen(choice)
        reference = _empty_result if case.device.type == "meta" else self._reference
        return make_plan(case, launch, reference, operands, out)

    def _call_indirectly(self, operands: tuple[Any, ...], options: tuple[Any, ...], out: tuple[Any, ...]) -> Result:
        if not is_dynamo_compiling():  # the dispatcher's own errors say less
            if _is_tracing():
                return self._call_traced(operands, options, out)
            self._check(operands, options, out)
        self._refuse_gradient(operands + out, out)
        if not is_dynamo_compiling() and _needs_torchs_rules(operands):
            result = self._run_reference(operands, options)
        else:
            result = self._dispatch(operands, options, preference.backend)
        if not out:
            return result
        copy_to_out(result, out, operands)
        return out if self._gives_pair else out[0]

    def _call_traced(self, operands: tuple[Any, ...], options: tuple[Any, ...], out: tuple[Any, ...]) -> Result:
        """Under torch.jit.trace, a number that comes from a tensor's size or contents is a 0-d tensor."""
        values = [*operands, *options]
        positions = self._integer_positions + self._scalar_positions
        numbers = {at: values[at] for at in positions if isinstance(values[at], Tensor)}
        for at, number in numbers.items():
            values[at] = untraced(number.item)
        operands, options = tuple(values[: len(operands)]), tuple(values[len(operands) :])
        untraced(self._check, operands, options, out)
        self._refuse_gradient(operands + out, out)
        result = self._dispatch(operands, options, preference.backend)
        node = torch._C._get_value_trace(as_tuple(result)[0]).node()  # type: ignore[attr-defined]
        for at, number in numbers.items():
            _link_traced_number(node, at, number, at in self._integer_positions)
        if not out:
            return result
        for tensor, value in zip(out, as_tuple(result), strict=True):
            torch.alias_copy(value.to(tensor.dtype), out=tensor)  # a trace cannot hold resize_, but this resizes
        return out if self._gives_pair else out[0]

    def _dispatch(self, operands: tuple[Any, ...], options: tuple[Any, ...], backend: str) -> Result:
        """Call the registered op."""
        values = [list(operands), *options] if self._operand_count is None else [*operands, *options]
        for at in self._dtype_positions:
            values[at] = None if values[at] is None else str(values[at])
        for at in self._scalar_positions:
            as_text = _needs_text(values[at])
            values.append(str(values[at]) if as_text else None)
            values[at] = 0 if as_text else values[at]
        return self._op(*values, backend)

    def _unpack(self, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...], str]:
        """Turn the registered op's arguments back into operands, options and backend."""
        *values, backend = arguments
        for at in reversed(self._scalar_positions):
            if text := values.pop():
                values[at] = _parse_number(text)
        for at in self._dtype_positions:
            values[at] = _DTYPES_BY_NAME.get(values[at], values[at])
        count = self._operand_count
        return tuple(values[0] if count is None else values[:count]), tuple(values[count or 1 :]), backend

    def _run_op(self, *arguments: Any) -> Result:
        operands, options, backend = self._unpack(arguments)
        if backend != preference.backend:  # a launch may call other primitives
            with use_backend(backend):
                return self._run_op(*arguments)
        key = (backend, preference.explaining, options, getattr(operands[0], "shape", None), len(operands))
        with torch.no_grad():
            plan = self._plans.find(key, operands)
            if plan is None:
                plan = self._make_plan(operands, options, ())
                self._keep(key, options, operands, plan)
            return plan(*operands)

    def _run_fake(self, *arguments: Any) -> Result:
        operands, options, _ = self._unpack(arguments)
        return _empty_result(self._check(operands, options, ()))

    def _run_batched(self, *arguments: Any) -> Result:
        operands, options, backend = self._unpack(arguments)
        if self._batching and self._batching.fits(operands):
            return self._batching.run(self._dispatch, operands, options, backend)
        return self._run_reference(operands, options)

    def _run_reference(self, operands: tuple[Any, ...], options: tuple[Any, ...]) -> Result:
        if preference.explaining:
            reason = "this transform works on torch's own ops"
            raise Chosen(Choice("torch", f"{self._primitive}.reference", None, None, (reason,)))
        return self._reference(self._check(operands, options, ()), *operands)

    def _register_gradient(self, gradient: Gradient) -> None:
        """Give the same derivative to the eager route and to the registered op."""

        def save(ctx: Any, result: Result, operands: tuple[Any, ...], options: tuple[Any, ...], backend: str) -> None:
            ctx.backend = backend
            gradient.save(ctx, result, *operands, *options)

        def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
            if ctx.backend != preference.backend:
                with use_backend(ctx.backend):
                    return backward(ctx, *upstream)
            gradients = gradient.backward(ctx, *upstream)
            return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))

        def forward(ctx: Any, *arguments: Any) -> Result:
            operands, (plan, options) = arguments[:-1], arguments[-1]
            result = plan(*operands)
            save(ctx, result, operands, options, preference.backend)
            return result

        def backward_of_list(ctx: Any, *upstream: Tensor) -> tuple[Any, ...]:
            with use_backend(ctx.backend):
                return list(gradient.backward(ctx, *upstream)), *(None,) * (len(ctx.needs_input_grad) - 1)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        # Function's own apply adds only what torch.func needs, which never comes this way.
        self._apply = super(torch.autograd.Function, type(self.name, (torch.autograd.Function,), methods)).apply  # type: ignore[misc]
        torch.library.register_autograd(
            self._op,
            backward_of_list if self._operand_count is None else backward,
            setup_context=lambda ctx, inputs, output: save(ctx, output, *self._unpack(inputs)),
            lib=_library,
        )


def _empty_result(case: Case, *operands: Any) -> Result:
    results = tuple(spec.empty(case.device) for spec in case.outputs)
    return results if len(results) > 1 else results[0]
