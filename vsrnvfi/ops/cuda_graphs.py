"""Replays functions as CUDA graphs. The networks are so small that launching kernels takes longer than running them."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_CAPTURE_LOCK = threading.Lock()


def create_graph_pool(device: torch.device) -> Any:
    """Return a memory pool for graphs that run one after another, or None if `device` has no CUDA graphs."""
    return torch.cuda.graph_pool_handle() if device.type == "cuda" else None


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return a stream that is not the working stream, on which other threads record events as they free frames."""
    return torch.cuda.Stream(device_index)


@contextmanager
def _isolate_capture() -> Iterator[None]:
    """Keep a capture independent of the lifetime of other graphs.

    The garbage collector could destroy an earlier graph in the capturing thread, which invalidates the capture. And on
    torch 2.12 to 2.14, destroying a graph frees the cuBLAS workspace of its capture stream (pytorch issue 193402).
    With the cached workspaces cleared before and after, each capture allocates its own from the graph's pool.
    """
    with _CAPTURE_LOCK:
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            torch._C._cuda_clearCublasWorkspaces()
            if was_gc_enabled:
                gc.enable()


def capture_graph[R](function: Callable[[], R], pool: Any) -> tuple[Callable[[], object], R]:
    """Capture `function`. Returns the function that replays it, and the output that each replay overwrites."""
    graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with _isolate_capture():
        # A warm-up run compiles the kernels and builds cuDNN's plans, which is not allowed during a capture.
        with torch.cuda.stream(stream):
            function()
        torch._C._cuda_clearCublasWorkspaces()
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            output = function()
    return graph.replay, output


class _Graph(NamedTuple):
    replay: Callable[[], object]
    inputs: list[Any]
    output: Any


class GraphedFunction[R]:
    """Calls `function` through one CUDA graph for each combination of tensor shapes and other arguments.

    `function` must never synchronise with the device. Its tensor arguments are copied to `device`. Its output is valid
    until the next replay of a graph in `pool`. If `pool` is None, it runs eagerly.
    """

    def __init__(self, function: Callable[..., R], device: torch.device, pool: Any) -> None:
        self._function, self._device, self._pool = function, device, pool
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, *arguments: Any) -> R:
        if self._pool is None:
            return self._function(*tree_map_only(Tensor, lambda tensor: tensor.to(self._device), arguments))
        leaves = tree_leaves(arguments)
        key = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in self._graphs:
            inputs = tree_map_only(Tensor, lambda tensor: tensor.to(self._device, copy=True), arguments)
            replay, output = capture_graph(partial(self._function, *inputs), self._pool)
            self._graphs[key] = _Graph(replay, tree_leaves(inputs), output)
        graph = self._graphs[key]
        for graph_input, leaf in zip(graph.inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                graph_input.copy_(leaf, non_blocking=True)
        graph.replay()
        return graph.output
