"""`convert` with `--output-directory`."""

from pathlib import Path

import pytest

from vsrnvfi.engine.runtime import devices


def test_a_batch_passes_a_bad_file_and_skips_finished_ones(runner, monkeypatch):
    Path("clips").mkdir()
    for name in ("clips/a.mp4", "clips/c.avi", "d.mov"):
        runner.create_video(name, size="32x32", seconds=0.08)
    for name in ("clips/b.mp4", "clips/notes.txt"):
        Path(name).write_text("no video")
    load_weights, loaded_paths = devices.load_weights, []
    monkeypatch.setattr(devices, "load_weights", lambda *paths: loaded_paths.extend(paths) or load_weights(*paths))
    Path("weights").write_bytes(devices.DEFAULT_WEIGHTS_PATH.read_bytes())
    command = "convert clips d.mov --output-directory out --weights weights"
    summary = runner.run_command(command, status=1).stderr.splitlines()[-1]
    assert summary == f"Error: 3 converted, 0 skipped, 1 failed: {Path('clips/b.mp4')}" and len(loaded_paths) == 1
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.mp4", "c.mp4", "d.mov"]
    runner.create_video("clips/b.mp4", size="32x32", seconds=0.08)
    assert "1 converted, 3 skipped, 0 failed" in runner.run_command(command).stderr
    assert runner.probe_video("out/b.mp4")["nb_read_packets"] == "4"


def test_a_batch_writes_each_image_sequence_into_its_own_directory(runner):
    runner.create_video("a.mp4", seconds=0.08)
    command = "convert a.mp4 --output-directory out --format png --factor 1"
    runner.run_command(command)
    assert sorted(path.name for path in Path("out/a").iterdir()) == ["000000.png", "000001.png"]
    assert "1 skipped" in runner.run_command(command).stderr
    runner.run_command("convert out/a --output-directory out --factor 1")
    assert runner.probe_video("out/a.mp4")["nb_read_packets"] == "2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.mp4 a.avi --output-directory out", "would both become"),
        ("a.mp4 --output-directory . --overwrite", "is a source itself"),
        ("a.mp4 --output-directory a.avi", "not a directory"),
        ("a.mp4 a.avi out.mp4", "--output-directory"),
    ],
)
def test_a_batch_that_would_lose_a_file_is_refused(runner, arguments, message):
    for name in ("a.mp4", "a.avi"):
        Path(name).write_text("content")
    assert message in runner.run_command(f"convert {arguments}", status=1).stderr
    assert [path.read_text() for path in Path().iterdir()] == ["content"] * 2
