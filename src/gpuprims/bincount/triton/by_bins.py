"""The composition of ../by_bins.py, which both backends share."""

from gpuprims.bincount.by_bins import declines, prepare

__all__ = ["declines", "prepare"]
