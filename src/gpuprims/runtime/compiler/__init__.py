"""Builds CUDA kernels, and keeps them on disk."""
