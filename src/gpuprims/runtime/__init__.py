"""What the primitives share: checks, dispatch, the compiler, and device code."""
