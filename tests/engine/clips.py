"""Small clips, and a driver that renders them through the engine without VapourSynth."""

from fractions import Fraction

import numpy as np
import torch

from vsrnvfi.engine import renderer
from vsrnvfi.engine.device_selection import select_devices
from vsrnvfi.engine.engine import Engine
from vsrnvfi.engine.frames import FrameFormat, HostFrame
from vsrnvfi.engine.requests import Request
from vsrnvfi.ops import cuda_graphs
from vsrnvfi.settings import Settings
from vsrnvfi.timing.timeline import build_factor_timeline, compute_exposure


def make_pan(frame_count, height=48, width=64, bit_depth=8):
    """Return 4:2:0 frames that move left by 4 pixels each."""
    noise = torch.rand(1, 3, height // 4, width // 4 + 30, generator=torch.Generator().manual_seed(0))
    scene = torch.nn.functional.interpolate(noise * 0.7 + 0.15, scale_factor=4, mode="bicubic")[0]
    scene = (scene * 2**bit_depth).round().numpy().astype(np.uint8 if bit_depth == 8 else np.uint16)
    crops = (scene[..., 4 * n : 4 * n + width].copy() for n in range(frame_count))
    return [HostFrame([y, u[::2, ::2], v[::2, ::2]]) for y, u, v in crops]


def flatten_planes(frame):
    return np.concatenate([plane.ravel() for plane in frame.planes])


def use_fake_graphs(monkeypatch):
    def capture_fake_graph(function, pool):
        """Like a CUDA graph, this reads the tensors that it was captured with, and overwrites its output."""
        output = function()
        return function if output is None else lambda: output.copy_(function()), output

    monkeypatch.setattr(cuda_graphs, "capture_graph", capture_fake_graph)
    monkeypatch.setattr(renderer, "create_graph_pool", lambda _: "pool")


def render_clip(frames, factor=2, device="cpu", batch_size=1, bit_depth=8, positions=None, **options):
    """Return the samples of all new frames, and the engine's statistics. All requests are queued before any runs."""
    frame_format = FrameFormat("yuv", *frames[0].planes[0].shape, bit_depth, False, (1, 1), (-0.5, -0.5))
    settings, devices = Settings(**options), select_devices(device)
    engine = Engine(settings, devices, batch_size=batch_size, is_reference=device == "cpu")
    positions = positions or [Fraction(n, factor) for n in range((len(frames) - 1) * factor) if n % factor]
    timeline, requests = build_factor_timeline(len(frames), Fraction(factor)), []
    for position in positions:
        exposure = compute_exposure(timeline, position * factor, settings.shutter_angle)
        window = settings.get_source_window(position, len(frames), exposure)
        requests.append(Request(position, {n: frames[n] for n in window}, frame_format, exposure=exposure))
    pending = engine.submit_requests(requests)
    samples = [flatten_planes(frame or frames[index]) for frame, index in (result.wait() for result in pending)]
    return np.array(samples, int), engine.get_renderers(frame_format)[0].get_statistics()
