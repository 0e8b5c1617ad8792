"""Counts the launches, the arithmetic and the memory traffic of a new frame on a simulated GPU."""

import re
import weakref
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baselines import build_rife_steps
from benchmarks.clips import SIZES
from benchmarks.simulated_gpu import META_DEVICE, SimulatedGpu, simulate_gpu
from vsrnvfi.engine.engine import GPU_BATCH_SIZE
from vsrnvfi.engine.frames import FrameFormat, HostFrame
from vsrnvfi.engine.renderer import Renderer
from vsrnvfi.engine.requests import Request
from vsrnvfi.model.weights import load_weights
from vsrnvfi.ops import kernels
from vsrnvfi.settings import Settings

_WARM_UP_BATCH_COUNT = 3


def _list_device_tensors(tree: Any) -> list[Tensor]:
    return list({id(leaf): leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and leaf.is_meta}.values())


class _CountingGpu(TorchDispatchMode, SimulatedGpu):
    def __init__(self) -> None:
        super().__init__()
        self.peak_byte_count = 0
        self._counts: Counter[str] = Counter()
        self._is_in_graph = False
        self._byte_count = 0
        self._storages = weakref.WeakSet[torch.UntypedStorage]()

    def _count_launch(self, *arguments: Any) -> None:
        """Count a launch that reads or writes each of its tensors once."""
        self._counts["launches"] += 1
        self._counts["launches outside graphs"] += not self._is_in_graph
        tensors = _list_device_tensors(arguments)
        self._byte_count += sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in tensors)

    def launch_kernel(self, name: str, thread_count: int, device: torch.device, arguments: Any) -> None:
        if source := kernels.generated_sources.get(name):
            grid, *tensors = arguments
            # Element functions sample whole tensors, and all else touches single planes.
            sampled = set(re.findall(r"t\d+", "".join(re.findall(r"(?:_element|at_half8)\(.*", source))))
            planes = Counter(name for name, _ in set(re.findall(r"\b(t\d+)(?:\.at_uint\d+)?\((.*, \d+),", source)))
            arguments = [
                tensor if f"t{index}" in sampled else [tensor[: len(grid), :1] for _ in range(planes[f"t{index}"])]
                for index, tensor in enumerate(tensors)
            ]
        self._count_launch(arguments)

    def replay_graph(self, function: Callable[[], object]) -> None:
        self._counts["graph replays"] += 1
        self._is_in_graph = True
        function()
        self._is_in_graph = False

    def download_tensor(self, tensor: Tensor) -> None:
        self._counts["downloads"] += 1

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, aten = func(*args, **kwargs or {}), torch.ops.aten
        if func is aten.convolution.default and args[1].is_contiguous(memory_format=torch.channels_last):
            result = torch.empty_like(result, memory_format=torch.channels_last)  # cuDNN's output has this format.
        if func.is_view or not (outputs := _list_device_tensors(result)):
            return result
        self._storages.update(tensor.untyped_storage() for tensor in outputs)
        self.peak_byte_count = max(self.peak_byte_count, sum(storage.nbytes() for storage in self._storages))
        # An indexed copy touches only the selected rows of a cache.
        if func is aten.index_select.default:
            self._count_launch(result, torch.empty_like(result))
        elif func is aten.index_copy_.default:
            self._count_launch(args[3], torch.empty_like(args[3]))
        elif "empty" not in str(func) and func.overloadpacket not in (aten._unsafe_view, aten.set_):
            self._count_launch(args, kwargs, result)
        if func is aten.convolution.default and args[2] is not None:
            self._count_launch(result)  # cuDNN adds the bias in another launch.
        return result

    def count_operations(self, function: Callable[[], object], frame_count: int = 1) -> dict[str, float]:
        """Call `function`, and return its counts divided by `frame_count`."""
        self._counts.clear()
        self._byte_count = 0
        with FlopCounterMode(display=False) as flops:
            function()
        totals = {"GFLOP": flops.get_total_flops() / 1e9, "GB read and written": self._byte_count / 1e9, **self._counts}
        return {name: round(total / frame_count, 1) for name, total in totals.items()}


def count_engine_operations(size: str) -> dict[str, float]:
    """Return the counts for each new frame at 2x, in the middle of a shot, with full batches."""
    width, height = SIZES[size]
    frame_format = FrameFormat("yuv", height, width, subsampling=(1, 1), chroma_offset=(-0.5, 0))
    frame = HostFrame([np.zeros((height // step, width // step), np.uint8) for step in (1, 2, 2)])
    settings, gpu = Settings(), _CountingGpu()
    requests = (
        Request(position, dict.fromkeys(settings.get_source_window(position, 1000), frame), frame_format)
        for position in (n + Fraction(1, 2) for n in count())
    )
    network = load_weights()[0].requires_grad_(False).convert_convolutions(torch.float16).to(META_DEVICE)
    with torch.no_grad(), gpu, simulate_gpu(gpu):
        renderer = Renderer(network, settings, META_DEVICE, frame_format, GPU_BATCH_SIZE)

        def render_batch() -> None:
            renderer.render_requests(list(islice(requests, GPU_BATCH_SIZE)))

        for _ in range(_WARM_UP_BATCH_COUNT):
            render_batch()
        metrics = gpu.count_operations(render_batch, GPU_BATCH_SIZE)
    metrics["GB of tensors at the peak"] = round(gpu.peak_byte_count / 1e9, 2)
    return {f"{size}: {name}": value for name, value in metrics.items()}


def count_rife_operations(size: str) -> dict[str, float]:
    """Return the same counts for RIFE's network alone, run eagerly in half precision."""
    with torch.no_grad(), _CountingGpu() as gpu:
        steps = build_rife_steps(*SIZES[size], META_DEVICE, torch.channels_last)
        metrics = gpu.count_operations(lambda: [step() for step in steps])
    del metrics["launches outside graphs"]
    return {f"{size}, RIFE: {name}": value for name, value in metrics.items()}
