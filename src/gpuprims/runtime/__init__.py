"""What the primitives share: choosing a kernel, building it, and presenting it to torch."""
