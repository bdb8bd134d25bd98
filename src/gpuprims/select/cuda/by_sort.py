"""The composition of ../by_sort.py, which both backends share."""

from gpuprims.select.by_sort import declines, prepare

__all__ = ["declines", "prepare"]
