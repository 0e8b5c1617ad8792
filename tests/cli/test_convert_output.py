"""`convert` fails before rendering or not at all, and writes what was asked for."""

from pathlib import Path

import pytest

from tests.cli.recordings import create_recording
from vsrnvfi.media import audio, video_encoder


@pytest.mark.parametrize(("name", "output"), [("in.mp4", "out.mkv"), ("in.mkv", "out.mp4")])
def test_the_containers_aspect_ratio_overrides_the_bitstreams(runner, name, output):
    runner.create_video("a.mp4", "-aspect 4:3", seconds=0.08)
    runner.run_ffmpeg(f"-i a.mp4 -c copy -aspect 16:9 {name}")
    runner.run_command(f"convert {name} {output} --factor 1")
    assert runner.probe_video(output)["display_aspect_ratio"] == "16:9"


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize(("number", "fraction"), [(3, 0), (3, 0.7), (1, 0.7), (6, 0.7)])
def test_an_empty_or_truncated_image_is_named(runner, suffix, number, fraction):
    runner.create_video(f"shot_%02d.{suffix}", "-pix_fmt rgb24" if suffix == "tif" else "")
    path = Path(f"shot_{number:02}.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    assert path.name in runner.run_command(f"convert shot_%02d.{suffix} out.mkv", status=1).stderr.splitlines()[-1]


def test_a_requested_bit_rate_replaces_the_default_quality(runner):
    runner.create_video("in.mkv", "-vf noise=alls=30:allf=t -c:v ffv1", size="192x128", seconds=4)
    runner.run_command("convert in.mkv out.mp4 --factor 1 --option b=200k")
    assert int(runner.probe_video("out.mp4")["bit_rate"]) == pytest.approx(200_000, rel=0.3)


@pytest.mark.parametrize("output", ["out.mp4", "out/%d.png"])
def test_a_second_job_with_the_same_output_is_refused(runner, monkeypatch, output):
    runner.create_video("in.mp4")
    render_frames, errors = video_encoder.VideoTrack.render_frames, []

    def start_second_job(*arguments):
        monkeypatch.setattr(video_encoder.VideoTrack, "render_frames", render_frames)
        errors.append(runner.run_command(f"convert in.mp4 {output} --factor 3", status=1).stderr)
        return render_frames(*arguments)

    monkeypatch.setattr(video_encoder.VideoTrack, "render_frames", start_second_job)
    runner.run_command(f"convert in.mp4 {output} --factor 1")
    assert "another job is writing" in errors[0] and not list(Path().rglob(".*"))
    assert runner.probe_video(output)["nb_read_packets"] == "6"


def test_overwriting_a_longer_sequence_removes_its_tail_only(runner):
    runner.create_video("in.mp4")
    Path("out").mkdir()
    for name in (*(f"{number:02}.png" for number in range(12)), "other_11.png"):
        Path("out", name).write_text("old")
    assert "existing images" in runner.run_command("convert in.mp4 out/%02d.png --factor 1 --end 2 -y").stderr
    assert Path("out/05.png").read_text() == "old"
    runner.run_command("convert in.mp4 out/%02d.png --factor 1 -y")
    assert sorted(path.name for path in Path("out").iterdir()) == [*(f"{n:02}.png" for n in range(6)), "other_11.png"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", ["High", "yuv420p", "tv"]), ("--option pix_fmt=yuv422p", ["High 4:2:2", "yuvj422p", "pc"])],
)
def test_a_webcam_recording_becomes_an_mp4_that_ordinary_players_decode(runner, options, expected):
    create_recording(runner, "in.avi", "-c:v mjpeg -pix_fmt yuvj422p -c:a mp3", seconds=0.5, rate="1000000/33333")
    assert "encoded again" not in runner.run_command(f"convert in.avi out.mp4 {options}").stderr
    video = runner.probe_video("out.mp4")
    assert [video[key] for key in ("profile", "pix_fmt", "color_range", "r_frame_rate")] == [*expected, "60/1"]


def test_a_stream_that_the_muxer_refuses_is_found_before_rendering(runner):
    create_recording(runner, "in.mkv", "-af pan=22.2|c0=c0 -c:a pcm_s16le", seconds=0.2)
    stderr = runner.run_command("convert in.mkv out.mp4", status=1).stderr
    assert "Interpolating" not in stderr and "cannot write" in stderr and list(Path().iterdir()) == [Path("in.mkv")]


def test_an_output_that_differs_from_the_plan_is_an_error_and_is_kept(runner, monkeypatch):
    create_recording(runner, "in.mp4", seconds=2)
    copy_packet = audio.CopiedAudio.process_packet
    monkeypatch.setattr(
        audio.CopiedAudio, "process_packet", lambda self, p: copy_packet(self, p) if p.pts < 48000 else ()
    )
    error = runner.run_command("convert in.mp4 out.mp4 --factor 1", status=1).stderr.splitlines()[-1]
    assert "audio track 1 (aac) ends at 0:00:01.0" in error and "out.unverified-1.mp4" in error
    assert not Path("out.mp4").exists() and runner.probe_video("out.unverified-1.mp4")["nb_read_packets"] == "50"
