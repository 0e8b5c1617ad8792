"""Generates CUDA kernels from chains of per-pixel PyTorch operations, so that their temporaries stay in registers."""
