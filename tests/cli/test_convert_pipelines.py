"""Scripts, pipes, and the output formats beyond MP4, MOV, MKV and PNG."""

from pathlib import Path

import av
import numpy as np
import pytest
import tifffile

from tests.cli.recordings import assert_in_sync, create_recording
from tests.cli.test_convert_streams import CHAPTERS, SUBTITLES
from vsrnvfi.media import codecs
from vsrnvfi.media.video_encoder import VideoTrack

SCRIPT_HEADER = "import vapoursynth as vs\ncore = vs.core\n"


def test_a_script_runs_in_its_directory_and_prints_nothing_into_the_pipe(runner, capfdbinary):
    Path("project").mkdir()
    runner.create_video("project/in.mkv", "-c:v ffv1", size="32x32")
    script = "print('hello')\ncore.bs.VideoSource('in.mkv', cachemode=0)[2:].set_output()"
    Path("project/in.vpy").write_text(SCRIPT_HEADER + script)
    result = runner.run_command("convert project/in.vpy - --format y4m")
    assert "hello" in result.stderr and not result.stdout
    Path("out.y4m").write_bytes(capfdbinary.readouterr().out)
    assert runner.probe_video("out.y4m")["r_frame_rate"] == "48/1"
    assert np.array_equal(runner.read_frames("out.y4m")[::2], runner.read_frames("project/in.mkv")[2:])


def test_a_script_with_a_variable_rate_keeps_its_duration(runner):
    clips = "[core.std.BlankClip(format=vs.YUV420P8, width=32, height=32, length=n, fpsnum=n) for n in (10, 5)]"
    Path("in.vpy").write_text(f"{SCRIPT_HEADER}core.std.Splice({clips}).set_output()")
    runner.run_command("convert in.vpy out.mkv --fps 10")
    assert runner.probe_video("out.mkv")["nb_read_packets"] == "20"


@pytest.mark.parametrize(("script", "message"), [("", "set_output"), ("core.std.Missing()", "in.vpy, line 3")])
def test_a_faulty_script_gives_one_line(runner, script, message):
    Path("in.vpy").write_text(SCRIPT_HEADER + script)
    (line,) = runner.run_command("convert in.vpy out.mp4", status=1).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("options", ["", "--format webm", "--codec rawvideo"])
def test_a_pipe_carries_video_and_audio_both_ways(runner, capfdbinary, options):
    create_recording(runner, "in.ts", seconds=1.4)
    runner.run_command(f"convert - - --factor 1 {options}", stdin=Path("in.ts").read_bytes())
    Path("out.mkv").write_bytes(capfdbinary.readouterr().out)
    assert_in_sync(runner, "out.mkv", 1)
    assert sorted(path.name for path in Path().iterdir()) == ["in.ts", "out.mkv"]


@pytest.mark.parametrize(
    ("output", "names"), [("out.webm", ["vp9", "opus", "webvtt"]), ("out.mxf", ["dnxhd", "pcm_s24le"])]
)
def test_webm_and_mxf_keep_the_audio_in_sync(runner, output, names):
    Path("text.srt").write_text(SUBTITLES, encoding="utf-8")
    Path("chapters.txt").write_text(CHAPTERS)
    options = "-s 256x128 -map_metadata 3 -c:a ac3 -ac 6"
    create_recording(runner, "in.mkv", options, seconds=1.4, inputs="-i text.srt -i chapters.txt", sample_rate=44100)
    stderr = runner.run_command(f"convert in.mkv {output} --factor 1 --segment-frames 16").stderr
    assert [stream["codec_name"] for stream in runner.probe_file(output)["streams"]] == names
    assert ("Not kept: subtitle" in stderr) == ("Not kept: the chapters" in stderr) == (output == "out.mxf")
    assert_in_sync(runner, output, 1)


def test_webm_keeps_alpha_across_segments(runner):
    runner.create_video("in.mkv", "-vf format=yuva420p,geq=lum=p(X\\,Y):a=N*40 -c:v ffv1")
    runner.run_command("convert in.mkv out.webm --factor 1 --segment-frames 4")
    alpha = np.frombuffer(runner.run_ffmpeg("-c:v libvpx-vp9 -i out.webm -vf alphaextract -f rawvideo -"), np.uint8)
    assert alpha.reshape(6, -1).mean(1) == pytest.approx(np.arange(6) * 40, abs=2)


def test_a_gif_keeps_its_colours_and_its_duration(runner):
    runner.create_video("in.mkv", "-vf hue=h=n*40 -c:v ffv1 -pix_fmt bgr0", size="48x32", rate="30", seconds=0.3)
    runner.run_command("convert in.mkv out.gif --factor 1 --segment-frames 4")
    assert np.abs(runner.read_frames("out.gif", "rgb24") - runner.read_frames("in.mkv", "rgb24")).mean(1).max() < 4
    assert float(runner.probe_video("out.gif")["duration"]) == 0.3
    runner.run_command("convert in.mkv fast.gif --end 1")
    assert [packet["duration"] for packet in runner.probe_file("fast.gif", "-show_packets")["packets"]] == [2, 2]


@pytest.mark.parametrize("output", ["%d.exr", "%d.exr --bit-depth 16", "%d.tif"])
def test_float_images_keep_values_outside_0_to_1(runner, output):
    clip = "core.std.BlankClip(format=vs.RGBS, width=32, height=16, length=2, color=[-0.125, 0.5, 8])"
    Path("in.vpy").write_text(f"{SCRIPT_HEADER}{clip}.set_output()")
    assert "Not kept" not in runner.run_command(f"convert in.vpy {output}").stderr
    runner.run_command(f"convert {output.split()[0]} again/%d.tif --factor 1")
    pixels = tifffile.imread("again/1.tif")
    assert pixels.shape == (16, 32, 3) and (pixels == [-0.125, 0.5, 8]).all()


@pytest.mark.parametrize(
    ("output", "bit_depth", "expected"),
    [
        ("out.mp4", 10, "yuv420p10le"),
        ("out.mkv", 12, "yuv420p12le"),
        ("out.y4m", 10, "yuv420p10le"),
        ("%d.tiff", 16, "rgb48le"),
    ],
)
def test_the_bit_depth_can_be_chosen(runner, output, bit_depth, expected):
    runner.create_video("in.mp4", seconds=0.08)
    runner.run_command(f"convert in.mp4 {output} --factor 1 --bit-depth {bit_depth}")
    assert runner.probe_video(output)["pix_fmt"] == expected
    assert np.abs(runner.read_frames(output) - runner.read_frames("in.mp4")).mean() < 4


@pytest.mark.parametrize(
    ("codec", "expected"),
    [
        ("hevc_nvenc", {"rc": "vbr", "cq": "23"}),
        ("h264_qsv", {"global_quality": "23"}),
        ("h264_amf", {"rc": "cqp", "qp_p": "23"}),
    ],
)
def test_a_hardware_encoder_gets_its_own_quality_option(runner, monkeypatch, codec, expected):
    if codec not in av.codecs_available:
        pytest.skip(f"this build of PyAV has no {codec}")
    runner.create_video("in.mp4", seconds=0.08)

    def report_configuration(video, encoder):
        video.configure_encoder(encoder, 0)
        assert expected.items() <= encoder.options.items() and encoder.pix_fmt in ("nv12", "yuv420p")
        raise ValueError("configured")

    monkeypatch.setattr(codecs, "_probe_hardware_encoder", lambda _: None)
    monkeypatch.setattr(VideoTrack, "open_encoder", report_configuration)
    assert "configured" in runner.run_command(f"convert in.mp4 out.mp4 --codec {codec} --quality 23", status=1).stderr


def test_a_missing_hardware_encoder_is_refused_before_the_source_is_read(runner):
    Path("in.mp4").write_text("no video")
    (line,) = runner.run_command("convert in.mp4 out.mp4 --codec h263_v4l2m2m", status=1).stderr.splitlines()
    assert "--codec h263_v4l2m2m is not" in line
