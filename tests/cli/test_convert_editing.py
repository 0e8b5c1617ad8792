"""Speed ramps, conforming, loops, replaced frames, grain and motion blur, through `convert`."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.media_runner import SAMPLE_RATE
from tests.cli.recordings import assert_in_sync, create_recording
from tests.cli.test_convert_streams import CHAPTERS, SUBTITLES, create_small_video


def create_pan(runner, name, filters="null", frame_count=8):
    """A texture with a period of 32 pixels, which moves 4 pixels a frame."""
    luma = "128+50*sin(2*PI*(X+4*N)/32)+30*sin(2*PI*(X+4*N)/32+Y/3)"
    runner.run_ffmpeg(
        f"-f lavfi -i color=s=64x32,geq=lum={luma}:cb=128:cr=128,{filters} -frames:v {frame_count} -c:v ffv1 {name}"
    )


def test_audio_follows_a_ramp(runner):
    create_recording(runner, "in.mkv", "-c:a pcm_s16le", seconds=5.5, rate="10")
    runner.run_command("convert in.mkv out.mkv --ramp 0s=1,2s=0.5,4s=2 --fps 25 --preset fast")
    # The integral of the eased reciprocal of the speed, at 1, 3 and 5 s.
    assert assert_in_sync(runner, "out.mkv", 3, tolerance=0.06) == pytest.approx([1.19, 4.72, 6], abs=0.06)
    assert len(runner.read_audio("out.mkv")) / SAMPLE_RATE == pytest.approx(6.25, abs=0.002)


def test_a_ramp_keeps_the_pitch_and_moves_subtitles_and_chapters(runner):
    Path("text.srt").write_text(SUBTITLES, encoding="utf-8")
    Path("chapters.txt").write_text(CHAPTERS)
    inputs = "-f lavfi -i sine=440:r=48000:d=1 -i text.srt -i chapters.txt"
    create_small_video(runner, "in.mkv", "-map_metadata 3 -c:a pcm_s16le", inputs)
    for name, limits in {"out.mkv": "", "a.mkv": "--end 4", "b.mkv": "--start 4"}.items():
        runner.run_command(f"convert in.mkv {name} --ramp 0.25s=1,0.5s=1/3 --preset fast {limits}")
    text = runner.run_ffmpeg("-i out.mkv -map 0:s:0 -f srt -").decode()
    assert "00:00:00,250 --> 00:00:00,750" in text and "00:00:01,350 --> 00:00:01,950" in text
    assert [float(chapter["start_time"]) for chapter in runner.probe_file("out.mkv")["chapters"]] == [0, 0.75]
    samples = runner.read_audio("out.mkv")
    assert np.array_equal(samples[:9600], runner.read_audio("in.mkv")[:9600])
    power = np.abs(np.fft.rfft(samples[: 2 * SAMPLE_RATE])) ** 2
    assert power[2 * 435 : 2 * 445].sum() > 0.999 * power.sum()
    for read in (runner.read_frames, runner.read_audio):
        assert np.array_equal(np.concatenate([read("a.mkv"), read("b.mkv")]), read("out.mkv"))


@pytest.mark.parametrize(
    ("rate", "options", "expected"),
    [
        ("25", "--source-fps 23.976 --factor 1", "24000/1001"),
        ("25", "--slow 1001/960 --fps 23.976", "24000/1001"),
        ("24000/1001", "--source-fps 25 --factor 1", "25/1"),
        ("24000/1001", "--slow 960/1001 --fps 25", "25/1"),
    ],
)
def test_conforming_keeps_every_frame_and_stretches_the_audio(runner, rate, options, expected):
    create_recording(runner, "in.mov", "-qp 0 -pix_fmt yuv420p", seconds=1.4, rate=rate)
    runner.run_command(f"convert in.mov out.mov --codec h264 --option qp=0 {options}")
    assert runner.probe_video("out.mov")["r_frame_rate"] == expected
    assert np.array_equal(runner.read_frames("out.mov"), runner.read_frames("in.mov"))
    assert_in_sync(runner, "out.mov", 1)


def test_a_loop_leads_back_to_its_first_frame(runner):
    create_pan(runner, "in.mkv")
    runner.run_command("convert in.mkv out.mkv --loop --start 7")
    source = runner.read_frames("in.mkv").reshape(-1, 32, 64)
    last_frame = runner.read_frames("out.mkv").reshape(-1, 32, 64)[-1]
    assert np.abs(last_frame - np.roll(source[0], 2, 1)).mean() < np.abs(last_frame - source[7]).mean() / 3


def test_replaced_frames_are_rebuilt_and_the_others_are_exact(runner):
    create_pan(runner, "intact.mkv")
    create_pan(runner, "in.mkv", "drawbox=t=fill:enable=eq(n\\,2)+between(n\\,4\\,5)")
    runner.run_command("convert in.mkv out.mkv --factor 1 --replace 2,4-5")
    errors = np.abs(runner.read_frames("out.mkv") - runner.read_frames("intact.mkv")).mean(1)
    assert np.flatnonzero(errors).tolist() == [2, 4, 5] and errors.max() < 8


def test_grain_can_be_turned_off(runner):
    create_pan(runner, "in.mkv", "noise=c0s=14:c0f=t", frame_count=4)
    for grain in (0, 1):
        runner.run_command(f"convert in.mkv {grain}.mkv --grain {grain} --start 1 --end 2")
    without_grain, with_grain = (np.diff(runner.read_frames(f"{grain}.mkv")[1], 2).std() for grain in (0, 1))
    assert without_grain < 0.9 * with_grain


def test_a_shutter_angle_blurs_the_motion(runner):
    create_pan(runner, "in.mkv")
    runner.run_command("convert in.mkv out.mkv --factor 1/4 --shutter-angle 360 --start 4")
    # A box of half a sine's period leaves 2 / pi of its amplitude.
    blurred, sharp = (runner.read_frames(name)[0].std() for name in ("out.mkv", "in.mkv"))
    assert blurred / sharp == pytest.approx(2 / np.pi, abs=0.12)
