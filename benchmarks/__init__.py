"""Times gpuprims beside torch, CUB and the memory floor. Run `python -m benchmarks --help`."""
