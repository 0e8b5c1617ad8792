"""Runs the engine's GPU code path without a GPU, on meta tensors, which have shapes and no values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from vsrnvfi.engine import renderer
from vsrnvfi.engine.runtime.transfers import AsyncCopy
from vsrnvfi.ops import cuda_graphs, kernels

META_DEVICE = torch.device("meta")


class SimulatedGpu:
    """A GPU on which every operation is a no-op. Subclasses observe the operations."""

    def launch_kernel(self, name: str, thread_count: int, device: torch.device, arguments: Any) -> None:
        pass

    def replay_graph(self, function: Callable[[], object]) -> None:
        pass

    def download_tensor(self, tensor: Tensor) -> None:
        pass


@contextmanager
def simulate_gpu(gpu: SimulatedGpu) -> Iterator[None]:
    """Send the engine's operations to `gpu`. Downloads hold ones, which means no duplicate and no scene change."""
    get_ones = cache(lambda shape, dtype: torch.ones(shape, dtype=dtype))

    def capture_graph(function: Callable[[], Any], pool: Any) -> Any:
        return lambda: gpu.replay_graph(function), function()

    def start_copy(copy: AsyncCopy, tensor: Tensor, device: torch.device) -> None:
        gpu.download_tensor(tensor)
        copy.tensor = get_ones(tensor.shape, tensor.dtype)

    with (
        patch.object(kernels, "are_kernels_available", lambda _: True),
        patch.object(kernels, "_launch_threads", gpu.launch_kernel),
        patch.object(renderer, "create_graph_pool", lambda _: "pool"),
        patch.object(cuda_graphs, "capture_graph", capture_graph),
        patch.object(AsyncCopy, "__init__", start_copy),
        patch.object(torch, "autocast", lambda *_, **__: torch.no_grad()),
    ):
        yield
