"""The filters under the access patterns of players, previewers and encoders, and their argument errors."""

import gc
import shutil
import subprocess
import sysconfig
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
import vapoursynth as vs

import vsrnvfi as rnvfi
from tests.clips import core, make_clip, make_pan_clip, measure_shift, read_luma, render_texture
from vsrnvfi.engine.engine import Engine
from vsrnvfi.engine.runtime import devices, transfers
from vsrnvfi.model.weights import DEFAULT_WEIGHTS_PATH

SMALL_SIZE = 48, 64


@pytest.fixture
def set_thread_count():
    default_count = core.num_threads
    yield lambda count: setattr(core, "num_threads", count)
    core.num_threads = default_count


def list_live_objects(object_type):
    gc.collect()
    return [weakref.ref(item) for item in gc.get_objects() if type(item) is object_type]


@pytest.mark.parametrize("dedup", [False, True])
def test_order_and_threads_change_no_pixel(set_thread_count, dedup):
    clip = make_clip([render_texture(n // 7, 3 * (n - (n % 5 == 1)), size=SMALL_SIZE) for n in range(12)])
    set_thread_count(1)
    expected = [np.array(frame[0]) for frame in rnvfi.Interpolate(clip, 2.5, dedup=dedup, device="cpu").frames()]
    set_thread_count(32)
    for order in (range(29, -1, -1), np.random.default_rng(0).integers(0, 30, 60).tolist()):
        output = rnvfi.Interpolate(clip, 2.5, dedup=dedup, device=["cpu", "cpu"])
        with ThreadPoolExecutor(32) as pool:
            for n, frame in zip(order, pool.map(output.get_frame, order), strict=True):
                assert np.array_equal(frame[0], expected[n])
    assert np.array_equal(rnvfi.Interpolate(clip, 2.5, dedup=dedup, device="cpu").get_frame(23)[0], expected[23])


def test_each_source_frame_is_decoded_once():
    calls = Counter()
    clip = make_pan_clip(range(0, 60, 2), size=SMALL_SIZE)
    counted = clip.std.ModifyFrame(clip, lambda n, f: (calls.update([n]), f)[1])
    assert sum(1 for _ in rnvfi.Interpolate(counted, 3).frames()) == 90
    assert set(calls.values()) == {1}


def test_mpvs_endless_clip_builds_without_reading_a_frame():
    calls = []
    clip = core.std.BlankClip(width=64, height=48, length=134_217_727, fpsnum=0)
    clip = clip.std.ModifyFrame(clip, lambda n, f: (calls.append(n), f)[1])
    assert rnvfi.Interpolate(clip, 2).num_frames == 2 * 134_217_727
    output = rnvfi.Interpolate(clip, 100)
    with pytest.raises(vs.Error, match="pass factor="):
        rnvfi.Interpolate(clip, fps=60)
    assert output.num_frames == 2**31 - 1 and not calls
    assert output.get_frame(2**31 - 2).props["RNVFINew"] == 1


def test_reloading_a_script_loads_the_weights_once_and_leaks_no_engine(monkeypatch, tmp_path):
    loads, load = [], devices.load_weights
    monkeypatch.setattr(devices, "load_weights", lambda path: (loads.append(path), load(path))[1])
    weights, initial_count = shutil.copy(DEFAULT_WEIGHTS_PATH, tmp_path), len(list_live_objects(Engine))
    for _ in range(50):
        rnvfi.Interpolate(make_pan_clip([0, 2], size=(16, 16)), weights=weights).get_frame(1)
    assert len(loads) == 1
    assert len(list_live_objects(Engine)) <= initial_count + 1


def test_memory_is_bounded_over_a_long_clip(monkeypatch):
    monkeypatch.setattr(transfers, "_SCALAR_HISTORY_LENGTH", 16)  # Every cache is then full at the first count.
    frames = rnvfi.Interpolate(make_pan_clip([0, 1, 2, 3], size=(16, 16)) * 30).frames()
    counts = []
    for _ in range(2):
        for _ in range(100):
            next(frames)
        counts.append(len(list_live_objects(torch.Tensor)))
    assert counts[1] < counts[0] + 40


def test_two_calls_share_no_state_and_can_be_chained():
    first, second = (rnvfi.Interpolate(make_pan_clip([0, 8, 16], seed)) for seed in (0, 1))
    chained = rnvfi.Interpolate(first)
    assert measure_shift(read_luma(first, 1), 4) == pytest.approx(4, abs=0.3)
    assert measure_shift(read_luma(second, 1), 4, seed=1) == pytest.approx(4, abs=0.3)
    assert measure_shift(read_luma(chained, 3), 6) == pytest.approx(6, abs=0.3)


def test_vspipe_gets_nothing_but_video(tmp_path, vspipe_set_up):
    script = tmp_path / "script.vpy"
    script.write_text(
        "import vapoursynth as vs\nimport vsrnvfi as rnvfi\n"
        "clip = vs.core.std.BlankClip(width=64, height=48, format=vs.YUV420P8, length=3).text.FrameNum()\n"
        "rnvfi.Interpolate(clip, 2).set_output()\n"
    )
    vspipe = shutil.which("vspipe", path=sysconfig.get_path("scripts"))
    header, body = subprocess.run([vspipe, "-c", "y4m", script, "-"], capture_output=True, check=True).stdout.split(
        b"\n", 1
    )
    assert header.startswith(b"YUV4MPEG2") and b"F48:1" in header
    assert len(body) == 6 * (len(b"FRAME\n") + 64 * 48 * 3 // 2)


def test_a_failing_source_frame_fails_only_the_frames_that_need_it():
    def fail_on_frame_6(n, f):
        if n == 6:
            raise RuntimeError("bad sector")
        return f

    clip = make_pan_clip(range(0, 26, 2), size=SMALL_SIZE)
    output, failed_indices = rnvfi.Interpolate(clip.std.ModifyFrame(clip, fail_on_frame_6), device="cpu"), []
    for n in range(output.num_frames):
        try:
            output.get_frame(n)
        except vs.Error as error:
            assert "bad sector" in str(error)
            failed_indices.append(n)
    assert failed_indices == [5, *range(7, 20)]


def make_blank_clip(**options):
    return core.std.BlankClip(**{"width": 32, "height": 32, "length": 3, "format": vs.GRAY8} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"factor": value}, f"factor.*{value!r}")
            for value in (0, -1, float("nan"), float("inf"), 1e9, "1/0", "x", True)
        ),
        *(({"fps": value}, f"fps.*{value!r}") for value in (0, -60, 1e9, "sixty")),
        ({"factor": 2, "fps": 60}, "factor or fps"),
        ({"preset": "slow"}, "preset.*'slow'"),
        ({"cuts": True}, "cuts.*True"),
        ({"dedup": "yes"}, "dedup.*'yes'"),
        ({"device": "gpu"}, "device.*'gpu'"),
        ({"device": "cuda:99"}, "device.*'cuda:99'"),
        ({"device": []}, "device"),
        ({"weights": "missing.safetensors"}, "weights.*missing.safetensors"),
        ({"weights": 3}, "weights.*3"),
        ({"timecodes": [0, 1]}, "timecodes has 2 times.*3 frames"),
        ({"timecodes": [0, 2, 1]}, "timecodes must increase.*frame 2"),
        ({"timecodes": "missing.txt"}, "timecodes.*missing.txt"),
        ({"protect": make_blank_clip(width=16)}, "protect is 16 x 32"),
        ({"protect": make_blank_clip(length=2)}, "protect has 2 frames"),
        ({"protect": make_blank_clip(format=vs.RGB24)}, "protect.*gray.*RGB24"),
        ({"clip": "in.mp4"}, "clip.*'in.mp4'"),
        ({"clip": make_blank_clip(varsize=True)}, "clip.*varying size"),
        ({"clip": make_blank_clip(varformat=True)}, "clip.*varying format"),
        ({"clip": make_blank_clip(width=20000)}, "clip is 20000 x 32.*16384"),
        ({"clip": make_blank_clip(format=vs.GRAY32)}, "clip is Gray32"),
    ],
)
def test_bad_arguments_are_named_when_the_script_is_built(options, message):
    with pytest.raises(vs.Error, match=f"Interpolate: .*{message}"):
        rnvfi.Interpolate(**{"clip": make_blank_clip()} | options)


@pytest.mark.parametrize(
    ("positions", "message"), [([0, 2.5], r"positions\[1\] is 2.5"), ([-1], "-1"), ([], "empty"), (2, "2")]
)
def test_retime_rejects_positions_outside_the_clip(positions, message):
    with pytest.raises(vs.Error, match=f"Retime: .*{message}"):
        rnvfi.Retime(make_blank_clip(), positions)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"0\n40\n80\n", "timestamp format v2"),
        (b"# timecode format v1\nAssume 24\n", "is format v1"),
        (b"# timecode format v2\n0\n41,7\n83,4\n", "line 3.*'41,7'"),
        ("# timecode format v2\n0\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_timestamp_file_names_its_error(tmp_path, content, message):
    (tmp_path / "times.txt").write_bytes(content)
    with pytest.raises(vs.Error, match=message):
        rnvfi.Interpolate(make_blank_clip(), fps=60, timecodes=tmp_path / "times.txt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DEFAULT_WEIGHTS_PATH.read_bytes()[:-100], "truncated"),
        (b"", "truncated"),
        (safetensors.torch.save({"weight": torch.zeros(1)}), "did not make it"),
        (safetensors.torch.save({"weight": torch.zeros(1)}, {"vsrnvfi": '{"format": 99}'}), "newer"),
    ],
    ids=["truncated", "empty", "foreign", "future"],
)
def test_a_bad_weights_file_is_named(tmp_path, content, message):
    (tmp_path / "model.bin").write_bytes(content)
    with pytest.raises(vs.Error, match=f"weights.*model.bin.*{message}"):
        rnvfi.Interpolate(make_blank_clip(), weights=tmp_path / "model.bin")
