"""The GPU's code path, with its generated kernels and half-precision convolutions, built for the host."""

import numpy as np
import torch
import vapoursynth as vs

import vsrnvfi as rnvfi
from tests.clips import make_clip, read_planes, render_colour_planes, render_disc, render_texture
from tests.engine.clips import make_pan, render_clip, use_fake_graphs
from vsrnvfi.engine import engine
from vsrnvfi.engine.device_selection import render_test_frame
from vsrnvfi.engine.runtime.devices import get_network
from vsrnvfi.ops import kernels

SIZE = 38, 66


def make_colour_clip(format_id, shifts=(0, 3, 7, 12)):
    return make_clip([render_colour_planes(x, format_id, SIZE) for x in shifts], format_id)


def build_filters():
    """Yield filters that together take every branch of the stages."""
    yuv, discs = make_colour_clip(vs.YUV420P8), make_clip([render_disc(20 + 4 * n, 20, 14, SIZE) for n in range(4)])
    yield rnvfi.Interpolate(make_colour_clip(vs.RGBS), protect=discs)
    yield rnvfi.Interpolate(make_colour_clip(vs.GRAYH), preset="best")
    yield rnvfi.Interpolate(yuv.std.ClipToProp(discs, "_Alpha"))
    yield rnvfi.Interpolate(yuv, shutter_angle=360)
    yield rnvfi.Interpolate(make_colour_clip(vs.YUV420P8, (0, 0, 4, 4, 8, 8)), dedup=True)
    yield rnvfi.Interpolate(make_clip([render_texture(n // 2, n, size=SIZE) for n in range(4)]), cuts="blend")
    yield rnvfi.Inspect(yuv, view="confidence")


def render_samples():
    """Return the samples of each case, in 8-bit code values. The first is the self-test's frame."""
    yield render_test_frame(torch.device("cpu"))
    yield render_clip(make_pan(6), 3, batch_size=4)[0]
    for clip in build_filters():
        yield np.concatenate(read_planes(clip, 3), axis=None) * 255


def test_every_stage_renders_the_same_frames(use_host_kernels, monkeypatch):
    expected_samples = list(render_samples())
    use_fake_graphs(monkeypatch)
    monkeypatch.setattr(engine, "get_network", lambda device, weights, _: get_network(device, weights, torch.float16))
    with use_host_kernels() as launched_names:
        for index, (actual, expected) in enumerate(zip(render_samples(), expected_samples, strict=True)):
            error = np.abs(actual - expected)
            assert error.mean() < 0.1 and np.quantile(error, 0.99) < 1.01, index
            assert set(kernels.list_kernel_names()) - launched_names == {"splat_sum_backward"}
    assert launched_names & kernels.generated_sources.keys()
