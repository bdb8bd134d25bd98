"""Takes the most needless work out of Triton's interpreter, whose every operation costs a fraction of a millisecond."""

import numpy
from triton.runtime.interpreter import InterpretedFunction, ReduceOps, ScanOps


def _patch_once_for_each_launch():
    """It would patch its whole language again at every call of a device function."""
    launch, first_call, called = InterpretedFunction.run, InterpretedFunction.__call__, set()

    def run(self, *args, **kwargs):
        called.clear()  # a launch undoes the patches as it ends
        return launch(self, *args, **kwargs)

    def call(self, *args, **kwargs):
        if self.fn in called:
            return self.rewrite()(*args, **kwargs)
        called.add(self.fn)
        return first_call(self, *args, **kwargs)

    InterpretedFunction.run, InterpretedFunction.__call__ = run, call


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
    ScanOps.generic_scan, ReduceOps.generic_reduce = _scan_in_steps, reduce_in_steps
