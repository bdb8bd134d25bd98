"""The composition of ../by_positions.py, which both backends share."""

from gpuprims.compact.by_positions import declines, prepare

__all__ = ["declines", "prepare"]
