"""`convert` keeps every frame and all audio of real recordings, in sync."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.cli.recordings import (
    TS_PACKET_SIZE,
    assert_in_sync,
    concatenate_files,
    create_recording,
    set_edit_lists,
    write_pgs_subtitles,
)
from vsrnvfi.media import scan
from vsrnvfi.media.source import open_video

H264 = "-c:v libx264 -g 25"


def count_frames(runner, name):
    return int(runner.probe_file(name, "-count_frames")["streams"][0]["nb_read_frames"])


def get_reported_times(stderr, keyword):
    lines = (line for line in stderr.splitlines() if keyword in line)
    return [float(seconds) for line in lines for seconds in re.findall(r"0:00:(\d+\.\d+)", line)]


@pytest.mark.parametrize(
    ("suffix", "options", "offset", "output"),
    [
        ("ts", f"{H264} -c:a aac", 0, "out.mp4"),
        ("ts", f"{H264} -c:a aac", 3600, "out.mkv"),
        ("vob", "-c:v mpeg2video -bf 2 -c:a ac3", 0, "out.mov"),
    ],
)
def test_timestamps_that_restart_or_jump_give_one_continuous_clip(runner, suffix, options, offset, output):
    create_recording(runner, f"a.{suffix}", options, seconds=2)
    create_recording(runner, f"b.{suffix}", f"{options} -output_ts_offset {offset}", seconds=2)
    concatenate_files(f"in.{suffix}", f"a.{suffix}", f"b.{suffix}", f"a.{suffix}")
    stderr = runner.run_command(f"convert in.{suffix} {output} --factor 1").stderr
    assert assert_in_sync(runner, output, 3) == pytest.approx([1, 3, 5], abs=0.021)
    assert count_frames(runner, output) == 150
    assert get_reported_times(stderr, "jump") == pytest.approx([2, 4], abs=0.05)
    assert "varies" not in stderr and "damaged at" not in stderr


def test_a_forward_jump_inside_one_recording_is_removed_from_every_stream(runner):
    create_recording(runner, "a.mkv", f"{H264} -bf 0 -c:a mp2")
    runner.run_ffmpeg("-i a.mkv -c copy -bsf setts=ts=TS+gte(TS*TB\\,2)*3600/TB in.ts")
    runner.run_command("convert in.ts out.mp4 --factor 1")
    assert assert_in_sync(runner, "out.mp4", 2) == pytest.approx([1, 3], abs=0.041)


@pytest.mark.parametrize(
    ("options", "lost_count"),
    [(f"{H264} -c:a aac", 12), ("-c:v mpeg2video -bf 2 -g 5 -c:a mp2", 12), (f"{H264} -c:a ac3", 64)],
)
def test_lost_transport_stream_packets_cost_only_their_frames(runner, options, lost_count):
    create_recording(runner, "a.ts", options, seconds=6, size="64x64")
    data = Path("a.ts").read_bytes()
    start = len(data) // TS_PACKET_SIZE * 33 // 100 * TS_PACKET_SIZE
    Path("in.ts").write_bytes(data[:start] + data[start + lost_count * TS_PACKET_SIZE :])
    stderr = runner.run_command("convert in.ts out.mkv --factor 1").stderr
    assert assert_in_sync(runner, "out.mkv", 3) == pytest.approx([1, 3, 5], abs=0.021)
    assert count_frames(runner, "out.mkv") == 150
    times = get_reported_times(stderr, "damaged at")
    assert times and all(1 < time < 3 for time in times) and "varies" not in stderr


def create_truncated_recording(runner, name, options):
    """Write a file that ends inside the key frame at 4 s."""
    create_recording(runner, name, f"{H264} {options}", seconds=6, size="64x64")
    packets = runner.probe_file(name, "-select_streams", "v", "-show_packets")["packets"]
    last = next(packet for packet in packets[90:] if "K" in packet["flags"])
    Path(name).write_bytes(Path(name).read_bytes()[: int(last["pos"]) + int(last["size"]) // 2])


@pytest.mark.parametrize("core_count", [2, 5, 16])
def test_a_concealed_frame_is_reported_with_any_number_of_decoder_threads(runner, monkeypatch, core_count):
    create_truncated_recording(runner, "in.ts", "-an")
    scan_with_threads = scan._scan_with_threads
    monkeypatch.setattr(
        scan,
        "_scan_with_threads",
        lambda *arguments, thread_count: scan_with_threads(*arguments, thread_count or core_count),
    )
    for _ in range(10):
        video = open_video(Path("in.ts"))
        assert video.clip.num_frames == 101
        assert get_reported_times("\n".join(video.notes), "damaged at") == pytest.approx([4], abs=0.1)


@pytest.mark.parametrize(("name", "options"), [("in.mp4", "-movflags faststart"), ("in.mkv", ""), ("in.ts", "")])
def test_a_truncated_download_keeps_every_decodable_frame(runner, name, options):
    create_truncated_recording(runner, name, f"-c:a aac {options}")
    stderr = runner.run_command(f"convert {name} out.mkv --factor 1").stderr
    assert count_frames(runner, "out.mkv") == count_frames(runner, name) >= 100
    assert_in_sync(runner, "out.mkv", 2)
    assert (get_reported_times(stderr, "damaged at") + get_reported_times(stderr, "truncated"))[0] == pytest.approx(
        4, abs=0.2
    )


@pytest.mark.parametrize(
    ("codec", "slow", "output"), [("aac", 1, "out.mp4"), ("ac3", 1, "out.mkv"), ("aac", 2, "out.mov")]
)
def test_audio_that_changes_its_channels_is_decodable_throughout(runner, codec, slow, output):
    create_recording(runner, "a.ts", f"{H264} -c:a {codec} -ac 2", seconds=2)
    create_recording(runner, "b.ts", f"{H264} -c:a {codec} -ac 6 -output_ts_offset 2", seconds=2)
    concatenate_files("in.ts", "a.ts", "b.ts")
    runner.run_command(f"convert in.ts {output} --slow {slow}")
    assert_in_sync(runner, output, 2, tolerance=0.04 * slow)
    assert runner.probe_file(output)["streams"][1]["channels"] == 6
    assert not subprocess.run(["ffmpeg", "-v", "error", "-i", output, "-f", "null", "-"], capture_output=True).stderr


@pytest.mark.parametrize(
    ("edits", "expected", "output"),
    [([(0, 2), (3.4, 2.6)], [1, 3.6], "out.mp4"), ([(1.4, 4.6)], [1.6, 3.6], "out.mkv")],
)
def test_audio_that_an_edit_list_removes_stays_removed(runner, edits, expected, output):
    create_recording(runner, "in.mp4", "-c:v libx264 -g 70 -sc_threshold 0", seconds=6)
    set_edit_lists("in.mp4", edits)
    runner.run_command(f"convert in.mp4 {output} --factor 1")
    assert assert_in_sync(runner, output, 2) == pytest.approx(expected, abs=0.021)
    assert len(runner.read_audio(output)) / 48000 == pytest.approx(4.6, abs=0.05)


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
def test_a_start_time_that_is_not_zero_changes_nothing(runner, name):
    create_recording(runner, name, f"{H264} -c:a aac -output_ts_offset 100", seconds=2)
    stderr = runner.run_command(f"convert {name} out.mp4 --factor 1").stderr
    assert_in_sync(runner, "out.mp4", 1)
    assert float(runner.probe_video("out.mp4")["start_time"]) < 0.05
    assert not re.search("encoded again|damaged|truncated|jump|varies", stderr)


def test_long_codec_priming_is_not_taken_for_an_edit(runner):
    create_recording(runner, "in.mp4", f"{H264} -c:a aac", seconds=2, sample_rate=8000)
    assert "encoded again" not in runner.run_command("convert in.mp4 out.mp4 --factor 1").stderr
    assert_in_sync(runner, "out.mp4", 1)


@pytest.mark.parametrize(("name", "codec"), [("in.avi", "pcm_s16le"), ("in.mkv", "pcm_s16le")])
def test_stereo_pcm_goes_into_mp4(runner, name, codec):
    create_recording(runner, name, f"-c:v mpeg4 -c:a {codec} -ac 2", seconds=2)
    runner.run_command(f"convert {name} out.mp4 --factor 1")
    assert_in_sync(runner, "out.mp4", 1)
    assert [runner.probe_file("out.mp4")["streams"][1][key] for key in ("codec_name", "channels")] == ["aac", 2]


@pytest.mark.parametrize(
    ("name", "options"),
    [("in.avi", "-c:v mpeg4 -bf 2 -c:a mp3"), ("in.avi", "-c:v libx264 -c:a ac3"), ("in.vob", "-c:v mpeg2video -bf 2")],
)
def test_frames_without_timestamps_are_evenly_spaced(runner, name, options):
    create_recording(runner, name, options)
    stderr = runner.run_command(f"convert {name} out.mkv --factor 1").stderr
    assert count_frames(runner, "out.mkv") == 100 and "varies" not in stderr
    assert assert_in_sync(runner, "out.mkv", 2) == pytest.approx([1, 3])


def test_an_overridden_source_rate_retimes_every_stream(runner):
    Path("text.srt").write_text("1\n00:00:05,000 --> 00:00:05,500\nLate\n")
    Path("chapters.txt").write_text(";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/1\nSTART=5\nEND=6\ntitle=Late\n")
    create_recording(
        runner, "in.mkv", f"{H264} -c:a aac -map_metadata 3", seconds=6, inputs="-i text.srt -i chapters.txt"
    )
    runner.run_command("convert in.mkv out.mkv --source-fps 23.976 --factor 1")
    last_flash = assert_in_sync(runner, "out.mkv", 3)[-1]
    assert last_flash == pytest.approx(125 * 1001 / 24000, abs=0.022) and count_frames(runner, "out.mkv") == 150
    probed = runner.probe_file("out.mkv", "-select_streams", "s", "-show_packets")
    assert float(probed["packets"][0]["pts_time"]) == pytest.approx(5.2135, abs=0.003)
    assert float(probed["chapters"][0]["start_time"]) == pytest.approx(5.2135, abs=0.025)


@pytest.mark.parametrize(
    ("name", "codec", "limits", "expected"),
    [
        ("in.mkv", "copy", "", [0, 0.4, 1, 1.6]),
        ("in.mkv", "dvbsub", "", [0, 0.4, 1, 1.6]),
        ("in.mkv", "copy", "--start 1.2s", [0, 0.4]),
    ],
)
def test_a_bitmap_subtitle_on_the_first_frame_is_kept(runner, name, codec, limits, expected):
    write_pgs_subtitles("text.sup", [(0, 0.4), (1, 1.6)])
    create_recording(
        runner, name, f"-map 0 -map 2 {H264} -bf 0 -c:s {codec}", seconds=2, inputs="-fix_sub_duration -i text.sup"
    )
    runner.run_command(f"convert {name} out.mkv --factor 1 {limits}")
    packets = runner.probe_file("out.mkv", "-select_streams", "s", "-show_packets")["packets"]
    assert sorted({time for p in packets if (time := float(p["pts_time"])) < 2}) == pytest.approx(expected, abs=0.002)


def test_a_screen_capture_holds_its_frame_through_a_pause(runner):
    frames = np.zeros((72, 64, 96), np.uint8)
    frames[:66, 20:44, 20:44], frames[66:, 20:44, 32:56] = 255, 255
    options = "-vf select=not(between(n\\,6\\,65)) -fps_mode vfr -c:v ffv1"
    runner.run_ffmpeg(f"-f rawvideo -pix_fmt gray -s 96x64 -r 30 -i - {options} in.mkv", stdin=frames.tobytes())
    runner.run_command("convert in.mkv out.mkv")
    output = runner.read_frames("out.mkv").reshape(-1, 64, 96)
    assert len(output) == 144 and (output[:131] == frames[0]).all() and (output[132:] == frames[-1]).all()
    assert np.average(np.arange(96), weights=output[131].sum(0)) == pytest.approx(37.5, abs=2)
