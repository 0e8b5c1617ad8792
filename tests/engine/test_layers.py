"""Motion blur and held regions on the GPU's code path. Nothing here needs VapourSynth."""

from fractions import Fraction

import numpy as np
import pytest

from tests.engine.clips import make_pan, render_clip, use_fake_graphs
from vsrnvfi.engine.frames import HostFrame

OPTIONS = [{"dedup": True}, {"shutter_angle": Fraction(360)}, {"dedup": True, "shutter_angle": Fraction(180)}]


def render_layers(height=48, width=64, **options):
    """Render a pan whose upper half is on twos."""
    pan = make_pan(7, height, width)
    frames = [
        HostFrame(
            [np.vstack([a[: len(a) // 2], b[len(b) // 2 :]]) for a, b in zip(held.planes, each.planes, strict=True)]
        )
        for held, each in ((pan[n - n % 2], pan[n]) for n in range(7))
    ]
    return render_clip(frames, positions=[Fraction(n, 2) for n in range(4, 9)], **options)[0]


@pytest.mark.parametrize("options", OPTIONS)
def test_batched_graphs_render_the_same_frames(options, monkeypatch):
    expected = render_layers(**options)
    assert np.abs(expected - render_layers()).mean() > 1
    use_fake_graphs(monkeypatch)
    assert np.abs(render_layers(batch_size=8, **options) - expected).max() <= 1


def test_the_kernels_render_the_same_frames(use_host_kernels):
    with use_host_kernels():
        actual = render_layers(batch_size=4, **OPTIONS[-1])
    assert np.quantile(np.abs(actual - render_layers(**OPTIONS[-1])), 0.999) <= 1


@pytest.mark.gpu
@pytest.mark.parametrize("options", OPTIONS)
def test_a_gpus_frames_match_the_cpus(options):
    error = np.abs(render_layers(268, 480, device="cuda", batch_size=8, **options) - render_layers(268, 480, **options))
    assert error.mean() < 0.15 and np.quantile(error, 0.995) <= 1
