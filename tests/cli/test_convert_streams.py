"""How `convert` treats audio, subtitles, chapters and the timecode."""

from pathlib import Path

import numpy as np
import pytest

SUBTITLES = "1\n00:00:00,250 --> 00:00:00,500\nGrüße\n\n2\n00:00:00,700 --> 00:00:00,900\nBye\n"
CHAPTERS = ";FFMETADATA1\ntitle=Holiday\n" + "".join(
    f"[CHAPTER]\nTIMEBASE=1/1000\nSTART={start}\nEND={start + 500}\ntitle={name}\n"
    for start, name in ((0, "One"), (500, "Two"))
)


def format_beep_input(start, seconds=1):
    return f"-f lavfi -i aevalsrc=0.5*sin(2*PI*1000*t)*between(t\\,{start}\\,{start + 0.2}):s=48000:d={seconds}"


def create_small_video(runner, name, options, inputs):
    """The video is static, so that its frames cost no interpolation."""
    runner.run_ffmpeg(f"-f lavfi -i smptebars=s=32x32:r=10:d=1 {inputs} {options} {name}")


@pytest.mark.parametrize("output", ["out.mp4", "out.mov", "out.mkv"])
@pytest.mark.parametrize(
    ("source", "codec"), [("in.mp4", "aac"), ("in.ts", "aac"), ("in.mkv", "flac"), ("in.webm", "libopus")]
)
def test_every_audio_track_keeps_its_offset_and_language(runner, source, codec, output):
    options = f"-map 0 -map 1 -map 2 -c:a {codec} -metadata:s:a:1 language=fin"
    create_small_video(runner, source, options, f"{format_beep_input(0.3)} -itsoffset 0.25 {format_beep_input(0.3)}")
    stderr = runner.run_command(f"convert {source} {output} --fps 25").stderr
    for track in (0, 1):
        assert runner.find_beep(output, track) == pytest.approx(runner.find_beep(source, track), abs=0.008)
    before, after = (runner.probe_file(name)["streams"][2] for name in (source, output))
    assert after["tags"]["language"] == "fin"
    copied = codec == "aac" or output != "out.mov"
    assert (after["codec_name"] == before["codec_name"]) == ("encoded again" not in stderr) == copied


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv"])
def test_audio_that_starts_before_the_video_is_kept(runner, output):
    video = "-itsoffset 0.5 -f lavfi -i testsrc2=s=32x32:r=10:d=0.5"
    runner.run_ffmpeg(f"{video} {format_beep_input(0.7)} -fps_mode passthrough -c:a aac in.mkv")
    runner.run_command(f"convert in.mkv {output}")
    assert runner.find_beep(output) == pytest.approx(0.2, abs=0.005)
    assert float(runner.probe_video(output)["start_time"]) == pytest.approx(0.5, abs=0.03)


def test_a_flash_and_a_beep_are_in_sync_after_ten_minutes(runner):
    flash_index, flash_time = 1600, 1600 * 1001 / 2400
    video = f"-f lavfi -i color=black:s=16x16:r=2400/1001:d=668,geq=lum=16+219*eq(N\\,{flash_index}):cb=128:cr=128"
    audio = format_beep_input(flash_time, 668).replace("48000", "8000")
    runner.run_ffmpeg(f"{video} {audio} -c:v libx264 -preset ultrafast -c:a aac in.mp4")
    runner.run_command("convert in.mp4 out.mp4 --fps 6")
    flash_time = runner.read_frames("out.mp4").mean(1).argmax() / 6
    assert flash_time == pytest.approx(runner.find_beep("out.mp4"), abs=1 / 60)


@pytest.mark.parametrize(("output", "slow"), [("out.mp4", 4), ("out.mov", 2.5)])
def test_slow_motion_stretches_audio_at_constant_pitch(runner, output, slow):
    create_small_video(runner, "in.mp4", "", format_beep_input(0.4))
    runner.run_command(f"convert in.mp4 {output} --slow {slow}")
    assert (runner.probe_video(output)["r_frame_rate"], int(runner.probe_video(output)["nb_read_packets"])) == (
        "10/1",
        10 * slow,
    )
    samples = runner.read_audio(output)
    assert len(samples) / 48000 == pytest.approx(slow, abs=0.1)
    assert runner.find_beep(output) == pytest.approx(0.4 * slow, abs=0.06)
    assert np.fft.rfftfreq(len(samples), 1 / 48000)[np.abs(np.fft.rfft(samples)).argmax()] == pytest.approx(
        1000, abs=10
    )


@pytest.mark.parametrize("mode", ["--fps 24", "--slow 2"])
def test_adjacent_ranges_concatenate_to_the_whole_output(runner, mode):
    noise = "-f lavfi -i anoisesrc=d=1:r=48000:a=0.5"
    runner.create_video("in.mkv", "-c:a pcm_s16le", size="32x32", rate="10", seconds=1, inputs=noise)
    ranges = {"a.mkv": "--end 3", "b.mkv": "--start 3 --end 0.65s", "c.mkv": "--start 0:00.65"}
    for name, limits in {"whole.mkv": "", **ranges}.items():
        runner.run_command(f"convert in.mkv {name} {mode} {limits}")
    for read in (runner.read_frames, runner.read_audio):
        assert np.array_equal(np.concatenate([read(name) for name in ranges]), read("whole.mkv"))


@pytest.mark.parametrize("output", ["out.mp4", "out.mov", "out.mkv"])
@pytest.mark.parametrize(("source", "codec"), [("in.mkv", "srt"), ("in.mkv", "ass"), ("in.mov", "mov_text")])
def test_subtitles_chapters_and_the_timecode_are_retimed(runner, source, codec, output):
    Path("text.srt").write_text(SUBTITLES, encoding="utf-8")
    Path("chapters.txt").write_text(CHAPTERS)
    create_small_video(
        runner, source, f"-map_metadata 2 -c:s {codec} -timecode 01:02:03:04", "-i text.srt -i chapters.txt"
    )
    stderr = runner.run_command(f"convert {source} {output} --slow 2 --fps 20").stderr
    text = runner.run_ffmpeg(f"-i {output} -map 0:s:0 -f srt -").decode()
    assert all(part in text for part in ("00:00:00,500 --> 00:00:01,000", "Grüße", "00:00:01,400 --> 00:00:01,800"))
    probed = runner.probe_file(output, "-show_format")
    assert [(c["tags"]["title"], float(c["start_time"])) for c in probed["chapters"]] == [("One", 0), ("Two", 1)]
    assert {key.lower(): value for key, value in probed["streams"][0]["tags"].items()}["timecode"] == "01:02:03:08"
    assert probed["format"]["tags"]["title"] == "Holiday"
    assert ("Not kept" in stderr) == (codec == "ass" and output != "out.mkv")


def test_losses_are_reported_before_rendering(runner):
    Path("font.ttf").write_bytes(b"font")
    create_small_video(
        runner,
        "in.mkv",
        "-c:v ffv1 -pix_fmt yuva420p -attach font.ttf -metadata:s:t mimetype=font/ttf",
        format_beep_input(0),
    )
    before = runner.run_command("convert in.mkv out.mp4").stderr.split("Interpolating")[0]
    assert "alpha" in before and "attachment" in before
    assert "Not kept: audio track 1" in runner.run_command("convert in.mkv out/%d.png").stderr
    assert "Not kept" not in runner.run_command("convert in.mkv out.mkv").stderr
    assert runner.probe_file("out.mkv")["streams"][2]["tags"]["filename"] == "font.ttf"
