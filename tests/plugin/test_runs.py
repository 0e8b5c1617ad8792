"""A device that takes batches gets runs of output frames, which must equal frames that are rendered one by one."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import vapoursynth as vs

import vsrnvfi as rnvfi
from tests.clips import make_clip, make_pan_clip, render_disc, render_texture
from vsrnvfi.engine.engine import Engine
from vsrnvfi.plugin import filters

SIZE = 48, 64


@pytest.fixture
def enable_runs(monkeypatch):
    return lambda: monkeypatch.setattr(filters, "Engine", partial(Engine, batch_size=8))


def make_two_shots():
    return make_clip([render_texture(n // 4, 2 * n, size=SIZE) for n in range(7)])


def make_variable_rate_clip():
    clip = make_two_shots()
    return clip[:3] + clip[3:].std.AssumeFPS(fpsnum=30) + clip[:2].std.AssumeFPS(fpsnum=12)


def make_mask():
    return make_clip([render_disc(20 + 4 * n, 20, 10, SIZE) for n in range(7)])


@pytest.mark.parametrize(
    "build_filter",
    [
        lambda: rnvfi.Interpolate(make_two_shots(), 2.5, protect=make_mask()),
        lambda: rnvfi.Interpolate(make_two_shots(), loop=True, cuts="blend"),
        lambda: rnvfi.Interpolate(make_variable_rate_clip(), 0.6, cuts="ignore"),
        lambda: rnvfi.Interpolate(make_variable_rate_clip(), fps=30),
        lambda: rnvfi.Interpolate(make_two_shots()[0]),
        lambda: rnvfi.Retime(make_two_shots(), [6, 0.5, 5.5, 0.5, 3]),
        lambda: rnvfi.ReplaceFrames(make_two_shots(), [1, 2]),
        lambda: rnvfi.Inspect(make_two_shots()[2:6], view="flow"),
    ],
)
def test_runs_change_no_frame_and_no_property(enable_runs, build_filter):
    expected = build_filter()
    enable_runs()
    actual = build_filter()
    assert (actual.num_frames, actual.fps, actual.format.id) == (expected.num_frames, expected.fps, expected.format.id)
    for actual_frame, expected_frame in zip(actual[::-1].frames(), expected[::-1].frames(), strict=True):
        assert dict(actual_frame.props) == dict(expected_frame.props)
        assert np.abs(np.asarray(actual_frame[0], int) - expected_frame[0]).max() <= 1


def test_each_frame_is_decoded_once_and_requested_from_the_engine_once(enable_runs, monkeypatch):
    decode_counts, request_counts, submit = Counter(), Counter(), Engine.submit_requests

    def count_requests(engine, requests):
        request_counts.update(request.position for request in requests)
        return submit(engine, requests)

    enable_runs()
    clip = make_pan_clip(range(20), size=SIZE)
    output = rnvfi.Interpolate(clip.std.ModifyFrame(clip, lambda n, f: (decode_counts.update([n]), f)[1]))
    monkeypatch.setattr(Engine, "submit_requests", count_requests)
    assert not decode_counts and sum(1 for _ in output.frames(prefetch=16, backlog=16)) == 40
    assert set(decode_counts.values()) == set(request_counts.values()) == {1}


@pytest.mark.parametrize("factor", [16, 100])
def test_an_endless_clip_does_not_overflow(enable_runs, factor):
    enable_runs()
    output = rnvfi.Interpolate(vs.core.std.BlankClip(width=16, height=16, length=2**27 - 1, fpsnum=0), factor)
    assert output.num_frames == min(factor * (2**27 - 1), 2**31 - 1)
    assert output.get_frame(output.num_frames - 1).props["RNVFINew"] == 1
