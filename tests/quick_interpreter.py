"""Takes the most needless work out of Triton's interpreter, whose every operation costs a fraction of a millisecond."""

import dataclasses
import functools

import numpy
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, ReduceOps, ScanOps


def _patch_once_for_each_launch():
    """It would patch its whole language again at every call of a device function."""
    launch, first_call, patched = InterpretedFunction.run, InterpretedFunction.__call__, set()

    @functools.cache
    def languages(function):
        return frozenset(value for value in function.__globals__.values() if value is tl or value is tl.core)

    def run(self, *args, **kwargs):
        patched.clear()  # a launch undoes the patches as it ends
        patched.add(languages(self.fn))
        return launch(self, *args, **kwargs)

    def call(self, *args, **kwargs):
        if languages(self.fn) in patched:
            return self.rewrite()(*args, **kwargs)
        patched.add(languages(self.fn))
        return first_call(self, *args, **kwargs)

    InterpretedFunction.run, InterpretedFunction.__call__ = run, call


def _skip_overflow_checks():
    """It would repeat each 32-bit operation in 64 bits, for an assertion that it drops outside debug mode."""
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)


def _remember_types():
    """It would derive and check the same few types, shapes and numpy dtypes again at every operation."""
    init_type, init_tensor, find_dtype = tl.block_type.__init__, tl.tensor.__init__, interpreter._get_np_dtype
    types, tensors, shapes, dtypes = {}, {}, {}, {}

    def block_type(self, element_ty, shape):
        key = element_ty.name, *shape
        if key not in types:
            init_type(self, element_ty, shape)
            types[key] = vars(self).copy()
        vars(self).update(types[key], element_ty=element_ty)

    def tensor(self, handle, type):
        if type.name not in tensors:
            init_tensor(self, None, type)
            tensors[type.name] = {**vars(self), "shape": shapes.setdefault(str(self.shape), self.shape)}
        vars(self).update(tensors[type.name], handle=handle, type=type, dtype=type.scalar)

    def numpy_dtype(type):
        if type.name not in dtypes:
            dtypes[type.name] = find_dtype(type)
        return dtypes[type.name]

    tl.block_type.__init__, tl.tensor.__init__, interpreter._get_np_dtype = block_type, tensor, numpy_dtype


def _broadcast_only_unequal_shapes():
    """Equal shapes are one object, once types are remembered."""
    broadcast = TritonSemantic.broadcast_impl_value

    def if_unequal(self, lhs, rhs):
        return (lhs, rhs) if lhs.shape is rhs.shape else broadcast(self, lhs, rhs)

    TritonSemantic.broadcast_impl_value = if_unequal


def _scan_in_steps(self, parts):
    """A Hillis-Steele scan of whole tensors, as between a GPU's lanes. It would call `combine` for every item."""
    arrays, axis = [part.handle.data for part in parts], self.axis
    places = numpy.indices(arrays[0].shape)[axis]

    def as_tensors(arrays):
        return [self.to_tensor(array, part.dtype) for array, part in zip(arrays, parts, strict=True)]

    for distance in (1 << bit for bit in range(arrays[0].shape[axis].bit_length() - 1)):
        joined = self.combine_fn.fn(
            *as_tensors(numpy.roll(each, distance, axis) for each in arrays), *as_tensors(arrays)
        )
        pairs = zip(joined if isinstance(joined, tuple) else (joined,), arrays, strict=True)
        arrays = [numpy.where(places >= distance, both.handle.data, own) for both, own in pairs]
    return as_tensors(arrays)


def speed_up():
    reduce_by_items = ReduceOps.generic_reduce

    def reduce_in_steps(self, parts):
        if self.axis is None or not self.keep_dims:
            return reduce_by_items(self, parts)
        return [
            self.to_tensor(each.handle.data.take([-1], self.axis), each.dtype) for each in _scan_in_steps(self, parts)
        ]

    _patch_once_for_each_launch()
    _skip_overflow_checks()
    _remember_types()
    _broadcast_only_unequal_shapes()
    ScanOps.generic_scan, ReduceOps.generic_reduce = _scan_in_steps, reduce_in_steps
