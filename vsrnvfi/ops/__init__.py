"""Tensor operations, each defined in PyTorch and most with a CUDA kernel in `cuda/`."""
