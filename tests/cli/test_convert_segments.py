"""However a job's segments are interrupted or shared out, the output is that of one unbroken run."""

import errno
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.cli.processes import TIMEOUT_SECONDS, list_segments, start_cluster, start_command, wait_until
from vsrnvfi.media import writer
from vsrnvfi.model.weights import DEFAULT_WEIGHTS_PATH, load_weights, save_weights

AUDIO = "-f lavfi -i anoisesrc=d=1:r=48000:a=0.5"
OPTIONS = "--preset fast --segment-frames 4"


def create_source(runner, seconds=0.25):
    runner.create_video("in.mp4", "-shortest", size="48x32", seconds=seconds, inputs=AUDIO)


def create_expected_output(runner):
    create_source(runner, seconds=0.5)
    runner.run_command(f"convert in.mp4 expected.mp4 {OPTIONS}")


def assert_output_is_expected():
    assert Path("out.mp4").read_bytes() == Path("expected.mp4").read_bytes()
    assert not list(Path().glob("*vsrnvfi*"))


def run_until_the_disk_is_full(runner, monkeypatch, command, file_count):
    """Fail when `command` writes more than `file_count` files of segments. Returns its messages."""
    sync_file = os.fsync

    def sync_or_fail(descriptor):
        if len(list_segments()) >= file_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync_file(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync_or_fail)
        return runner.run_command(command, status=1).stderr


@pytest.mark.parametrize(
    "output", ["out.mp4 --quality 4", "out.mp4 --codec hevc --quality 4", "out.mkv --codec h264 --quality 4"]
)
def test_segments_with_reordered_frames_join_without_a_seam(runner, output):
    runner.create_video("in.mkv", "-c:v ffv1", seconds=25 / 24)
    runner.run_command(f"convert in.mkv {output} --factor 1 --segment-frames 8")
    name = output.split()[0]
    assert np.abs(runner.read_frames(name) - runner.read_frames("in.mkv")).mean(1).max() < 1.5
    probed = runner.probe_file(name, "-show_packets")
    times = [float(packet["pts_time"]) for packet in probed["packets"]]
    assert times != sorted(times) == pytest.approx(np.arange(25) / 24, abs=1e-3)
    assert [n for n, packet in enumerate(probed["packets"]) if "K" in packet["flags"]] == [0, 8, 16, 24]


@pytest.mark.parametrize("file_count", [2, 3], ids=["rendering", "joining"])
def test_a_job_resumes_after_a_full_disk_without_decoding_the_source_again(runner, monkeypatch, file_count):
    create_source(runner)
    runner.run_command(f"convert in.mp4 expected.mp4 {OPTIONS}")
    stderr = run_until_the_disk_is_full(runner, monkeypatch, f"convert in.mp4 out.mp4 {OPTIONS}", file_count)
    assert "out.mp4.vsrnvfi-parts" in stderr and "No space left" in stderr and not Path("out.mp4").exists()
    stderr = runner.run_command(f"convert in.mp4 out.mp4 {OPTIONS}").stderr
    assert f"Resuming with {4 * file_count} of 12" in stderr and "Scanning" not in stderr
    assert_output_is_expected()


@pytest.mark.parametrize("change", ["source", "weights", "--cuts blend", "--quality 30"])
def test_kept_work_is_not_reused_after_a_change(runner, monkeypatch, change):
    create_source(runner)
    shutil.copy(DEFAULT_WEIGHTS_PATH, "weights")
    command = f"convert in.mp4 out.mp4 {OPTIONS} --factor 1 --weights weights"
    run_until_the_disk_is_full(runner, monkeypatch, command, 1)
    if change == "source":
        runner.run_ffmpeg("-i in.mp4 -vf negate other.mp4")
        Path("other.mp4").replace("in.mp4")
    elif change == "weights":
        network, recipe = load_weights(Path("weights"))
        next(network.parameters()).data += 0.01
        save_weights(Path("weights"), network, recipe)
    stderr = runner.run_command(f"{command} {change * change.startswith('--')}").stderr
    assert "are not used" in stderr and "Resuming" not in stderr and not list(Path().glob("*vsrnvfi*"))


def test_kept_work_is_not_reused_after_a_change_to_what_a_script_reads(runner, monkeypatch):
    create_source(runner)
    Path("in.vpy").write_text("import vapoursynth as vs\nvs.core.bs.VideoSource('in.mp4', cachemode=0).set_output()")
    command = f"convert in.vpy out.mp4 {OPTIONS} --factor 1"
    run_until_the_disk_is_full(runner, monkeypatch, command, 1)
    assert "Resuming" in run_until_the_disk_is_full(runner, monkeypatch, command, 2)
    runner.create_video("in.mp4", "-vf negate", size="48x32")
    assert "Resuming" not in runner.run_command(command).stderr


def test_an_image_sequence_resumes_while_rendering_and_while_it_gets_its_names(runner, monkeypatch):
    runner.create_video("in%d.png", size="48x32")
    command, move_file = "convert in%d.png out%d.png --factor 1", Path.replace
    run_until_the_disk_is_full(runner, monkeypatch, command, 2)
    assert not list(Path().glob("out*.png"))

    def move_or_interrupt(path, target):
        if target.name == "out3.png":
            raise KeyboardInterrupt
        return move_file(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", move_or_interrupt)
        assert "Resuming" in runner.run_command(command, status=130).stderr
    assert "Resuming with 6 of 6" in runner.run_command(command).stderr
    assert np.array_equal(runner.read_frames("out%d.png"), runner.read_frames("in%d.png"))


def test_sigterm_keeps_the_finished_segments(runner, monkeypatch):
    create_source(runner)
    monkeypatch.setattr(writer.Output, "write_segments", lambda *_: signal.raise_signal(signal.SIGTERM))
    stderr = runner.run_command(f"convert in.mp4 out.mp4 {OPTIONS} --factor 1", status=128 + signal.SIGTERM).stderr
    assert "The same command resumes" in stderr and len(list_segments()) == 2 and not list(Path().rglob(".*"))


def test_a_killed_job_resumes_and_its_processes_end_with_it(runner):
    create_expected_output(runner)
    with start_command(f"convert in.mp4 out.mp4 {OPTIONS} --jobs 2") as process:
        wait_until(list_segments)
        parent = psutil.Process(process.pid)
        assert len(parent.children()) >= 2
        assert not any(member.net_connections() for member in (parent, *parent.children()))
        process.kill()
        process.communicate(timeout=TIMEOUT_SECONDS)  # the pipe closes only when the workers have ended too
    assert "Resuming" in runner.run_command(f"convert in.mp4 out.mp4 {OPTIONS}").stderr
    assert_output_is_expected()


def test_a_cluster_that_loses_a_worker_gives_the_output_of_one_process(runner):
    with start_cluster(worker_count=2) as (address, workers), ThreadPoolExecutor(1) as executor:
        create_expected_output(runner)

        def kill_worker():
            # Each worker writes the segment that it is rendering to a temporary file.
            wait_until(
                lambda: (
                    list_segments() and any(".partial" in f.path for f in psutil.Process(workers[0].pid).open_files())
                )
            )
            workers[0].kill()
            return len(list_segments())

        finished_count = executor.submit(kill_worker)
        runner.run_command(f"convert in.mp4 out.mp4 {OPTIONS} --scheduler {address}")
        assert finished_count.result() < 6
    assert_output_is_expected()
