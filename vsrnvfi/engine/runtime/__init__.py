"""Devices, transfers, and the batched and cached stages that run on them."""
