"""What `python -m gpuprims` runs."""
