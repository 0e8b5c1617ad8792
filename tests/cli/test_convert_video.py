"""The video formats that `convert` reads and writes."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests.clips import HEIGHT, WIDTH, measure_shift, render_texture

MASTERING = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=1000,400"
TAGS = "color_range", "color_space", "color_transfer", "color_primaries", "sample_aspect_ratio"


def write_pan(runner, name, shifts, options):
    raw = (np.clip([render_texture(0, x) for x in shifts], 0, 1) * 255).round().astype(np.uint8).tobytes()
    runner.run_ffmpeg(f"-f rawvideo -pix_fmt gray -s {WIDTH}x{HEIGHT} -r 50 -i - {options} {name}", stdin=raw)


def measure_shifts(runner, name, expected):
    frames = runner.read_frames(name).reshape(-1, HEIGHT, WIDTH) / 255
    return [measure_shift(frame, x, search_radius=3) for frame, x in zip(frames, expected, strict=False)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", ""),
        ("a.mov", "-c:v prores_ks"),
        ("a.mkv", ""),
        ("a.webm", ""),
        ("a.ts", "-c:v libx264"),
        ("a.avi", ""),
    ],
)
def test_every_container_is_read_at_its_exact_rate(runner, name, options):
    runner.create_video(name, options, size="32x32", rate="24000/1001")
    runner.run_command(f"convert {name} out.mp4")
    video = runner.probe_video("out.mp4")
    assert (video["r_frame_rate"], video["nb_read_packets"], float(video["start_time"])) == ("48000/1001", "12", 0)


@pytest.mark.parametrize(
    ("source", "target", "codec", "pixel_format"),
    [
        ("yuv420p", "out.mp4", "h264", "yuv420p"),
        ("yuv420p10le", "out.mp4", "hevc", "yuv420p10le"),
        ("bgr0", "out.MP4", "h264", "yuv420p"),
        ("gray", "out.mp4 --codec hevc --quality 20", "hevc", "yuv420p"),
        ("yuv420p", "out.mov", "prores", "yuv422p10le"),
        ("yuva420p", "out.mov", "prores", "yuva444p12le"),
        ("yuv420p", "out.mov --codec dnxhr", "dnxhd", "yuv422p"),
        ("yuv422p10le", "out.mov --codec dnxhr", "dnxhd", "yuv422p10le"),
        ("yuv444p16le", "out.mkv", "ffv1", "yuv444p16le"),
        ("bgra", "out.mkv", "ffv1", "bgra"),
        ("yuv420p", "out.mkv --codec libvpx-vp9 --option cpu-used=8", "vp9", "yuv420p"),
    ],
)
def test_the_extension_selects_a_codec_that_preserves_the_format(runner, source, target, codec, pixel_format):
    runner.create_video("in.mkv", f"-c:v ffv1 -pix_fmt {source}", size="256x128", seconds=0.08)
    runner.run_command(f"convert in.mkv {target}")
    output = target.split()[0]
    assert (runner.probe_video(output)["codec_name"], runner.probe_video(output)["pix_fmt"]) == (codec, pixel_format)
    before, after = (runner.read_frames(name, "rgba") for name in ("in.mkv", output))
    assert np.abs(after[::2] - before).mean() <= (0 if codec == "ffv1" else 5)


@pytest.mark.parametrize("output", ["out.mp4", "out.mov", "out.mkv"])
@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_metadata_and_the_aspect_ratio_are_preserved(runner, output, transfer):
    colour = f"-color_trc {transfer} -color_primaries bt2020 -colorspace bt2020nc -color_range tv"
    runner.create_video(
        "in.mp4",
        f"-vf setsar=4/3 -pix_fmt yuv420p10le {colour} -c:v libx265 -x265-params log-level=0:{MASTERING}",
        seconds=0.08,
    )
    stderr = runner.run_command(f"convert in.mp4 {output}").stderr
    assert [runner.probe_video(output)[tag] for tag in TAGS] == [runner.probe_video("in.mp4")[tag] for tag in TAGS]

    def read_hdr_metadata(name):
        probed = runner.probe_file(name, "-show_frames")
        entries = [
            entry for owner in (probed["frames"][0], probed["streams"][0]) for entry in owner.get("side_data_list", [])
        ]
        return {
            key: float(Fraction(str(entry[key])))
            for entry in entries
            for key in entry
            if key.startswith(("max_", "min_", "red_", "green_", "white_"))
        }

    assert (
        read_hdr_metadata(output) == pytest.approx(read_hdr_metadata("in.mp4"))
        and read_hdr_metadata(output)["max_content"] == 1000
    )
    assert "Not kept" not in stderr


@pytest.mark.parametrize(("output", "colour_range"), [("out.mp4", "tv"), ("out.mkv", "pc"), ("out.mov", "tv")])
def test_full_range_mjpeg_keeps_its_colours(runner, output, colour_range):
    runner.create_video("in.mov", "-c:v mjpeg -q:v 2 -pix_fmt yuvj422p", seconds=0.08)
    runner.run_command(f"convert in.mov {output}")
    assert runner.probe_video(output)["color_range"] == colour_range
    error = np.abs(runner.read_frames(output, "rgb24")[::2] - runner.read_frames("in.mov", "rgb24"))
    assert np.median(error) <= 2 and error.mean() < 5


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_portrait_video_stays_upright(runner, angle):
    runner.create_video("flat.mp4", seconds=0.08)
    runner.run_ffmpeg(f"-i flat.mp4 -c copy -metadata:s:v rotate={angle} in.mp4")
    if "side_data_list" not in runner.probe_video("in.mp4"):  # FFmpeg 7 and later
        runner.run_ffmpeg(f"-display_rotation {angle} -i flat.mp4 -c copy in.mp4")
    runner.run_command("convert in.mp4 out.mkv")
    assert np.array_equal(runner.read_frames("out.mkv", "yuv420p")[::2], runner.read_frames("in.mp4", "yuv420p"))


def test_a_variable_rate_is_resampled_at_each_output_time(runner):
    times = np.array([0, 1, 3, 4, 7, 8, 9])
    selection = "+".join(f"eq(n\\,{n})" for n in times)
    write_pan(runner, "in.mkv", 3 * np.arange(10), f"-vf select={selection} -fps_mode vfr -c:v ffv1")
    assert "varies" in runner.run_command("convert in.mkv out.mkv --fps 100").stderr
    expected = 1.5 * np.arange(19)
    assert measure_shifts(runner, "out.mkv", expected) == pytest.approx(expected, abs=0.4)


@pytest.mark.parametrize(
    ("field_order", "tag", "flag"),
    [("top", "tff", "auto"), ("bottom", "bff", "auto"), ("top", "bff", "top"), ("bottom", "prog", "bottom")],
)
def test_each_field_becomes_a_frame(runner, field_order, tag, flag):
    filters = (
        f"-vf tinterlace=interleave_{field_order},setfield={tag} -r 25 -flags {'-' if tag == 'prog' else '+'}ilme+ildct"
    )
    write_pan(runner, "in.ts", 3 * np.arange(8), f"{filters} -c:v libx264 -crf 5 -pix_fmt yuvj420p")
    runner.run_command(f"convert in.ts out.mkv --factor 1 --fields {flag}")
    assert (runner.probe_video("out.mkv")["r_frame_rate"], runner.probe_video("out.mkv")["field_order"]) == (
        "50/1",
        "progressive",
    )
    assert measure_shifts(runner, "out.mkv", range(0, 24, 3)) == pytest.approx(range(0, 24, 3), abs=0.4)


def test_a_recording_that_changes_size_is_scaled_to_its_first_size(runner):
    runner.create_video("a.h264", "-bf 0")
    runner.create_video("b.h264", "-bf 0", size="64x48")
    Path("in.h264").write_bytes(Path("a.h264").read_bytes() + Path("b.h264").read_bytes())
    assert "changes its size" in runner.run_command("convert in.h264 out.mp4").stderr
    assert [runner.probe_video("out.mp4")[key] for key in ("width", "nb_read_packets")] == [96, "24"]


def test_a_wrong_interlaced_tag_can_be_overruled(runner):
    runner.create_video("in.mp4", "-vf setfield=tff -flags +ilme+ildct")
    runner.run_command("convert in.mp4 out.mkv --fields progressive")
    assert np.array_equal(runner.read_frames("out.mkv")[::2], runner.read_frames("in.mp4"))


@pytest.mark.parametrize("pixel_format", ["rgb24", "rgba", "rgb48be", "gray"])
@pytest.mark.parametrize("source", ["50%/shot_%04d.png", "50%", "50%/shot_1002.png"])
def test_image_sequences_are_read_and_written(runner, pixel_format, source):
    Path("50%").mkdir()
    runner.create_video(
        "50%%/shot_%04d.png", f"-start_number 1001 -pix_fmt {pixel_format}", size="95x63", seconds=0.125
    )
    runner.run_command(f"convert {source} out/%03d.png")
    assert sorted(file.name for file in Path("out").iterdir()) == [f"{n:03}.png" for n in range(6)]
    assert runner.probe_video("out/002.png")["pix_fmt"] == pixel_format
    Path("50%/shot_1002.png").rename("second.png")
    assert np.array_equal(
        runner.read_frames("out/002.png", pixel_format), runner.read_frames("second.png", pixel_format)
    )
    assert "shot_1002.png is missing" in runner.run_command("convert 50% again.mkv", status=1).stderr


def test_video_is_converted_to_rgb_with_its_tagged_matrix(runner):
    runner.create_video("in.mp4", "-vf scale=out_color_matrix=bt709 -pix_fmt yuv444p -colorspace bt709", seconds=0.08)
    runner.run_command("convert in.mp4 shot.png")
    assert np.abs(runner.read_frames("shot-000000.png", "rgb24") - runner.read_frames("in.mp4", "rgb24")[0]).mean() < 1


def test_interpolation_options_are_passed_to_the_plugin(runner):
    write_pan(runner, "in.mkv", [0, 0, 6, 6, 12], "-c:v ffv1")
    runner.run_command("convert in.mkv out.mkv --factor 1 --dedup --preset best --device cpu,cpu")
    assert measure_shifts(runner, "out.mkv", range(0, 15, 3)) == pytest.approx(range(0, 15, 3), abs=0.4)
    runner.run_ffmpeg(f"-f lavfi -i color=white:s={WIDTH}x{HEIGHT} -frames 1 mask.png")
    runner.run_command("convert in.mkv held.mkv --protect mask.png")
    assert np.abs(runner.read_frames("held.mkv")[3] - runner.read_frames("in.mkv")[1:3].mean(0)).max() <= 1
