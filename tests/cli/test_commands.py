"""Bad input, overwrite protection, and the commands other than `convert`."""

from pathlib import Path

import numpy as np
import pytest

from vsrnvfi.engine.engine import Engine


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("missing.mp4 out.mp4", "missing.mp4 does not exist"),
        ("notes.txt out.mp4", "notes.txt"),
        ("audio.wav out.mp4", "has no video"),
        ("in.mp4 in.mp4 --overwrite", "is the source itself"),
        ("in.mp4 notes.txt", "must end in one of .mp4"),
        ("in.mp4 out.mp4 --fps 60 --factor 2", "not both"),
        ("in.mp4 out.mp4 --fps fast", "--fps must be"),
        ("in.mp4 out.mp4 --slow 0", "--slow 0 is out of range"),
        ("in.mp4 out.mp4 --start 4 --end 2", "no frame lies"),
        ("in.mp4 out.mp4 --start 1,5", "--start must be"),
        ("in.mp4 out.mp4 --codec divx7", "--codec divx7"),
        ("in.mp4 out.mp4 --codec prores", "prores"),
        ("in.mp4 out.mov --quality 18", "--quality must be one of proxy"),
        ("in.mp4 out.mp4 --option speed=9", "no option called speed"),
        ("in.mp4 out.mov --codec dnxhr", "at least 256x120"),
        ("in.mp4 out.mp4 --ramp 0s=1,2s=0", "--ramp has '2s=0'"),
        ("in.mp4 out.mp4 --replace 2,x", "--replace has 'x'"),
        ("in.mp4 out.mp4 --replace 2-6", "--replace has 6"),
        ("in.mp4 out.mp4 --shutter-angle 400", "--shutter-angle must be"),
        ("in.mp4 out.mp4 --jobs 0", "--jobs must be"),
        ("in.mp4 out.mp4 --scheduler nonsense://127.0.0.1", "--scheduler nonsense://127.0.0.1"),
        ("in.mp4 out.mov --bit-depth 8", "--bit-depth 8"),
        ("in.mp4 out.gif --fps 60", "--fps 50"),
        ("in.mp4 - --format mp4", "a pipe takes"),
        ("in.mp4 out.mp4 --weights notes.txt", "weights"),
    ],
)
def test_bad_input_gives_a_one_line_error_and_changes_no_file(runner, command, message):
    runner.create_video("in.mp4")
    runner.run_ffmpeg("-f lavfi -i sine=d=0.1 audio.wav")
    Path("notes.txt").write_text("hello")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    last_line = runner.run_command(f"convert {command}", status=1).stderr.splitlines()[-1]
    assert last_line.startswith("Error: ") and message in last_line
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.parametrize(("output", "file"), [("out.mp4", "out.mp4"), ("%d.png", "3.png")])
def test_no_file_is_replaced_without_overwrite_or_by_a_failed_job(runner, monkeypatch, output, file):
    runner.create_video("in.mp4")
    Path(file).write_text("existing content")
    assert "--overwrite" in runner.run_command(f"convert in.mp4 {output}", status=1).stderr
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "submit_requests", lambda *_: int("broken"))
        runner.run_command(f"convert in.mp4 {output} --overwrite", status=1)
    assert Path(file).read_text() == "existing content" and not list(Path().glob(".*"))
    runner.run_command(f"convert in.mp4 {output} --overwrite")
    assert runner.probe_video(file)["width"] == 96


def test_an_image_sequence_does_not_overwrite_itself(runner):
    runner.create_video("%03d.png")
    assert "source's own" in runner.run_command("convert . %03d.png --overwrite", status=1).stderr


def test_a_file_name_is_not_parsed_as_a_protocol_or_a_pattern(runner):
    name = "concat:it's 100%d [ü];$(x).mp4"
    runner.create_video(name)
    runner.run_command("convert", name, f"pipe:{name}")
    assert runner.probe_video(f"pipe:{name}")["nb_read_packets"] == "12"


def test_compare_shows_three_panels_in_slow_motion(runner):
    runner.create_video("in.mp4", size="128x96")
    runner.run_command("compare in.mp4 out.mkv --factor 4")
    video = runner.probe_video("out.mkv")
    assert (video["width"], video["r_frame_rate"], video["nb_read_packets"]) == (3 * 128, "24/1", "24")
    source, blend, interpolated = runner.read_frames("out.mkv").reshape(24, 96, 3, 128)[:, 40:].transpose(2, 0, 1, 3)
    assert np.array_equal(source[6], source[4]) and np.array_equal(interpolated[4], source[4])
    assert np.abs(blend[6] - (source[4] + source[8]) / 2).max() <= 2 < np.abs(blend[6] - interpolated[6]).max()


def test_demo_needs_no_input_and_replaces_nothing(runner):
    Path("vsrnvfi-demo.mp4").write_text("existing content")
    assert "vsrnvfi-demo-2.mp4" in runner.run_command("demo --seconds 0.25").stdout
    assert runner.probe_video("vsrnvfi-demo-2.mp4")["nb_read_packets"] == "12"
