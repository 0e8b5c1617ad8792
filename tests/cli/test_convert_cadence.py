"""`convert` restores the progressive frames of telecined, interlaced and mixed sources."""

from fractions import Fraction

import numpy as np
import pytest

from tests.cli.recordings import add_pulldown_flags, concatenate_files
from tests.clips import render_texture

SIZE = 64, 96
MPEG2 = "-c:v mpeg2video -q:v 2 -bf 2"
INTERLACED = "-flags +ilme+ildct"


def encode_pan(runner, name, frame_count, rate, options, speed=2, seed=0):
    """Encode a pan, and return its frames with shape (frames, samples)."""
    frames = (np.clip([render_texture(seed, speed * n, size=SIZE) for n in range(frame_count)], 0, 1) * 255).round()
    source = f"-f rawvideo -pix_fmt gray -s {SIZE[1]}x{SIZE[0]} -r {rate} -i -"
    runner.run_ffmpeg(f"{source} -pix_fmt yuv420p {options} {name}", stdin=frames.astype(np.uint8).tobytes())
    return frames.reshape(frame_count, -1)


def has_rate(runner, name, expected):
    """Matroska stores the frame duration in nanoseconds, so the rate that is read back is rounded."""
    return abs(Fraction(runner.probe_video(name)["r_frame_rate"]) / Fraction(expected) - 1) < 1e-5


def compute_psnr(frames, reference):
    return 10 * np.log10(255**2 / np.mean((frames - reference) ** 2))


def match_frames(frames, reference):
    """Return, for each of `frames`, the index of the nearest frame of `reference`."""
    return [int(np.abs(reference - frame).mean(1).argmin()) for frame in frames]


@pytest.mark.parametrize(("name", "frame_count"), [("in.vob", 48), ("in.mkv", 47)])
def test_soft_telecine_gives_evenly_spaced_film_frames(runner, name, frame_count):
    encode_pan(runner, "in.m2v", frame_count, "24000/1001", MPEG2)
    expected = runner.read_frames("in.m2v")
    add_pulldown_flags("in.m2v")
    runner.run_ffmpeg(f"-fflags +genpts -i in.m2v -c copy {name}")
    stderr = runner.run_command(f"convert {name} out.mkv --factor 1").stderr
    assert has_rate(runner, "out.mkv", "24000/1001") and "varies" not in stderr
    assert np.abs(runner.read_frames("out.mkv") - expected).max() <= 2


def test_film_mixed_with_interlaced_video_keeps_both(runner):
    film = encode_pan(runner, "film.m2v", 24, "24000/1001", MPEG2)
    add_pulldown_flags("film.m2v")
    options = f"-vf tinterlace=interleave_bottom -r 30000/1001 {MPEG2} {INTERLACED} -top 0"
    fields = encode_pan(runner, "video.m2v", 30, "60000/1001", options, seed=1)
    concatenate_files("in.m2v", "film.m2v", "video.m2v")
    runner.run_ffmpeg("-fflags +genpts -i in.m2v -c copy in.vob")
    stderr = runner.run_command("convert in.vob film.mkv --factor 1 --end 1s").stderr
    assert "soft-telecined" in stderr and "interlaced" in stderr and "varies" not in stderr
    assert has_rate(runner, "film.mkv", "24000/1001")
    assert compute_psnr(runner.read_frames("film.mkv"), film) > 38
    runner.run_command("convert in.vob video.mkv --fps 59.94 --start 24")
    assert match_frames(runner.read_frames("video.mkv"), fields) == list(range(30))


@pytest.mark.parametrize(
    ("order", "flags", "skipped_count", "frame_count"),
    [("top", INTERLACED, 0, 48), ("bottom", INTERLACED, 1, 46), ("top", "", 4, 42)],
)
def test_hard_telecine_is_inverted_as_well_as_by_ffmpeg(runner, order, flags, skipped_count, frame_count):
    filters = f"telecine=first_field={order},trim=start_frame={skipped_count},setpts=PTS-STARTPTS"
    options = f"-vf {filters} {MPEG2} {flags} -top {int(order == 'top')}"
    film = encode_pan(runner, "in.ts", frame_count, "24000/1001", options)
    runner.run_command("convert in.ts out.mkv --factor 1")
    runner.run_ffmpeg(f"-i in.ts -vf fieldmatch=order={order[0]}ff,decimate -c:v ffv1 reference.mkv")
    frames, reference = runner.read_frames("out.mkv"), runner.read_frames("reference.mkv")
    indices = match_frames(frames, film)
    assert has_rate(runner, "out.mkv", "24000/1001")
    assert indices == list(range(indices[0], frame_count)) and indices[0] <= skipped_count
    assert compute_psnr(frames, film[indices]) > compute_psnr(reference, film[match_frames(reference, film)]) - 0.5


def test_a_field_order_overrules_telecine_detection(runner):
    encode_pan(runner, "in.ts", 16, "24000/1001", f"-vf telecine {MPEG2} {INTERLACED} -top 1")
    runner.run_command("convert in.ts out.mkv --factor 1 --fields top")
    assert has_rate(runner, "out.mkv", "60000/1001") and len(runner.read_frames("out.mkv")) == 40


@pytest.mark.parametrize(
    ("speed", "filters"), [(0.3, "telecine,noise=alls=6:allf=t"), (1, "fps=8000/1001,fps=24000/1001,telecine")]
)
def test_hard_telecine_is_found_in_grainy_film_and_in_animation(runner, speed, filters):
    encode_pan(runner, "in.ts", 48, "24000/1001", f"-vf {filters} {MPEG2} {INTERLACED} -top 1", speed)
    assert "The source is hard-telecined" in runner.run_command("convert in.ts out.mkv --factor 1").stderr
    assert len(runner.read_frames("out.mkv")) == 48


def test_hard_telecine_beside_interlaced_video_keeps_every_field_of_the_video(runner):
    film = encode_pan(runner, "film.m2v", 32, "24000/1001", f"-vf telecine {MPEG2} {INTERLACED} -top 1")
    options = f"-vf tinterlace=interleave_top -r 30000/1001 {MPEG2} {INTERLACED} -top 1"
    fields = encode_pan(runner, "video.m2v", 40, "60000/1001", options, seed=1)
    concatenate_files("in.m2v", "film.m2v", "video.m2v")
    runner.run_command("convert in.m2v film.mkv --factor 1 --end 40")
    assert match_frames(runner.read_frames("film.mkv"), film) == list(range(32))
    runner.run_command("convert in.m2v video.mkv --fps 59.94 --start 40")
    assert match_frames(runner.read_frames("video.mkv"), fields) == list(range(40))


@pytest.mark.parametrize(
    ("rate", "options", "speed", "expected_rate"),
    [
        ("60000/1001", f"-vf tinterlace=interleave_top -r 30000/1001 {INTERLACED} -top 1", 2, "60000/1001"),
        ("60000/1001", f"-vf tinterlace=interleave_top -r 30000/1001 {INTERLACED} -top 1", 0.2, "60000/1001"),
        ("60000/1001", f"-vf tinterlace=interleave_top -r 30000/1001 {INTERLACED} -top 1", 0, "60000/1001"),
        ("25", f"-vf fps=12.5,fps=25,phase=t {INTERLACED} -top 1", 2, "50"),
        ("30000/1001", "", 2, "30000/1001"),
        ("24000/1001", "-r 30000/1001", 2, "30000/1001"),
    ],
)
def test_video_without_pulldown_is_not_decimated(runner, rate, options, speed, expected_rate):
    encode_pan(runner, "in.ts", 60, rate, f"{options} {MPEG2}", speed)
    assert "telecined" not in runner.run_command("convert in.ts out.mkv --factor 1 --end 2").stderr
    assert has_rate(runner, "out.mkv", expected_rate)


def test_progressive_frames_that_are_tagged_as_interlaced_are_kept_whole(runner):
    encode_pan(runner, "in.ts", 10, "25", f"{MPEG2} {INTERLACED} -top 1")
    runner.run_command("convert in.ts out.mkv --factor 1")
    assert np.abs(runner.read_frames("out.mkv")[::2] - runner.read_frames("in.ts")).max() <= 2
