"""Triton's interpreter patches its whole language again at every device function call, which is most of its time."""

from triton.runtime.interpreter import InterpretedFunction


def patch_once_for_each_launch():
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
