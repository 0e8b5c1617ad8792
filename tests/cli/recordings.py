"""Builds recordings with a simultaneous flash and beep every two seconds, and measures their synchronisation."""

import re
import struct
from fractions import Fraction
from pathlib import Path

import numpy as np

from tests.cli.media_runner import SAMPLE_RATE

TS_PACKET_SIZE = 188


def create_recording(runner, name, options="", seconds=4, rate="25", size="32x32", inputs="", sample_rate=SAMPLE_RATE):
    """The background is static, so that most frames cost no interpolation. The first flash is at about 1 s."""
    period = round(2 * Fraction(rate))
    luma = f"if(eq(mod(N\\,{period})\\,{period // 2})\\,235\\,16+mod(X*X*7+Y*Y*13+X*Y\\,90))"
    tone = f"0.5*sin(2*PI*1000*t)*between(mod(t*{rate}\\,{period})\\,{period // 2}\\,{period // 2 + 3})"
    video = f"-f lavfi -i color=s={size}:r={rate}:d={seconds},geq=lum={luma}:cb=128:cr=128"
    runner.run_ffmpeg(f"{video} -f lavfi -i aevalsrc={tone}:s={sample_rate}:d={seconds} {inputs} {options} {name}")


def concatenate_files(name, *parts):
    Path(name).write_bytes(b"".join(Path(part).read_bytes() for part in parts))


def find_event_times(runner, name):
    """Return the times of the flashes and of the beeps, in seconds from the first frame."""
    brightness = runner.read_frames(name).mean(1)
    packets = runner.probe_file(name, "-select_streams", "v:0", "-show_packets")["packets"]
    frame_times = np.sort([float(packet["pts_time"]) for packet in packets])
    flash_indices = np.flatnonzero(brightness > 200)
    flash_indices = flash_indices[np.diff(flash_indices, prepend=-99) > 8]
    loud_samples = np.flatnonzero(np.abs(runner.read_audio(name)) > 0.05)
    beep_samples = loud_samples[np.diff(loud_samples, prepend=-SAMPLE_RATE) > SAMPLE_RATE / 4]
    return frame_times[flash_indices] - frame_times[0], beep_samples / SAMPLE_RATE


def assert_in_sync(runner, name, pair_count, tolerance=0.04):
    """Assert that all pairs are present, within `tolerance` seconds. Returns the times of the flashes."""
    flash_times, beep_times = find_event_times(runner, name)
    assert len(flash_times) == len(beep_times) == pair_count, (flash_times, beep_times)
    assert np.abs(flash_times - beep_times).max() <= tolerance, (flash_times, beep_times)
    return flash_times


def set_edit_lists(name, intervals):
    """Give every track of an MP4 file, whose moov box is last, an edit for each (start, duration) in seconds."""
    data = Path(name).read_bytes()

    def rewrite_boxes(content, timescale=None):
        result = b""
        while content:
            size, box_type = struct.unpack(">I4s", content[:8])
            body, content = content[8:size], content[size:]
            if box_type == b"trak":
                timescale = int.from_bytes(body[body.index(b"mdhd") + 16 :][:4])
            if box_type in (b"moov", b"trak", b"edts"):
                body = rewrite_boxes(body, timescale)
            elif box_type == b"elst":
                delay = int.from_bytes(body[12:16])
                entries = [
                    (round(length * 1000), delay + round(start * timescale), 1 << 16) for start, length in intervals
                ]
                body = struct.pack(">II", 0, len(entries)) + b"".join(struct.pack(">III", *entry) for entry in entries)
            result += struct.pack(">I4s", len(body) + 8, box_type) + body
        return result

    Path(name).write_bytes(rewrite_boxes(data))


def add_pulldown_flags(name):
    """Turn a progressive MPEG-2 elementary stream into soft-telecined video at 30000/1001 fps."""
    data = bytearray(Path(name).read_bytes())
    group_start = frame_count = frame_index = 0
    for match in re.finditer(b"\x00\x00\x01[\x00\xb3\xb5\xb8]", bytes(data)):
        start_code, offset = match[0][3], match.end()
        if start_code == 0xB8:
            group_start = frame_count
        elif start_code == 0:
            frame_index, frame_count = group_start + (int.from_bytes(data[offset : offset + 2]) >> 6), frame_count + 1
        elif start_code == 0xB3:
            data[offset + 3] = data[offset + 3] & 0xF0 | 4  # frame_rate_code
        elif data[offset] >> 4 == 1:
            data[offset + 1] &= ~8  # progressive_sequence
        elif data[offset] >> 4 == 8:  # top_field_first and repeat_first_field
            data[offset + 3] = data[offset + 3] & ~0x82 | (0x82, 0, 2, 0x80)[frame_index % 4]
    Path(name).write_bytes(data)


def write_pgs_subtitles(name, intervals):
    """Write a Blu-ray subtitle file that shows a white 8 x 2 rectangle during each (start, end) in seconds."""
    content = b""
    for number, (time, is_shown) in enumerate(
        (time, time == start) for start, end in intervals for time in (start, end)
    ):
        composition = struct.pack(">HHBHBBBB", 32, 32, 16, number, 0x80 * is_shown, 0, 0, is_shown)
        segments = [(0x16, composition + struct.pack(">HBBHH", 0, 0, 0, 4, 4) * is_shown)]
        segments.append((0x17, struct.pack(">BBHHHH", 1, 0, 4, 4, 8, 2)))
        if is_shown:
            bitmap = struct.pack(">HH", 8, 2) + (b"\1" * 8 + b"\0\0") * 2
            segments += [
                (0x14, bytes([0, 0, 1, 235, 128, 128, 255])),
                (0x15, b"\0\0\0\xc0" + len(bitmap).to_bytes(3) + bitmap),
            ]
        for segment_type, body in (*segments, (0x80, b"")):
            content += struct.pack(">2sIIBH", b"PG", round(time * 90000), 0, segment_type, len(body)) + body
    Path(name).write_bytes(content)
