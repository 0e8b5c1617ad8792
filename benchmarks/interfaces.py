"""Times the other interfaces beside `Interpolate`, on small and on large frames."""

import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import vapoursynth as vs

import vsrnvfi as rnvfi
from benchmarks.clips import extend_clip, load_clip, preload_clip
from benchmarks.timing import time_call

_DISTINCT_FRAME_COUNT = 12


def _measure_rate(warm_up_frames: Iterable[object], timed_frames: Iterable[object]) -> float:
    """Consume both iterables, and return the frames per second of the second."""
    deque(warm_up_frames, 0)
    start_time = time.perf_counter()
    frame_count = sum(1 for _ in timed_frames)
    return round(frame_count / (time.perf_counter() - start_time), 2)


def _measure_size(path: Path | None, size: str, device: torch.device) -> Iterator[tuple[str, float]]:
    start, stop = (4, 12) if device.type == "cpu" else (200, 600)
    source_count = stop // 2 + 4
    distinct = preload_clip(load_clip(path, size, "8-bit", _DISTINCT_FRAME_COUNT))
    clip = extend_clip(distinct, source_count)
    on_twos = vs.core.std.Interleave([clip, clip])[:source_count]
    half_width, long_clip = clip.width // 4 * 2, extend_clip(distinct, 3 * stop + 8)
    held = vs.core.std.Interleave([clip[::2]] * 2)[:source_count]
    halves = held.std.Crop(right=clip.width - half_width), clip[:source_count].std.Crop(left=half_width)
    half_on_twos = vs.core.std.StackHorizontal(halves)
    outputs = {
        "Interpolate": rnvfi.Interpolate(clip, 2, device=device),
        "Retime": rnvfi.Retime(clip, [Fraction(n, 2) for n in range(stop)], device=device),
        "dedup=True without duplicates": rnvfi.Interpolate(clip, 2, dedup=True, device=device),
        "dedup=True on twos": rnvfi.Interpolate(on_twos, 2, dedup=True, device=device),
        "dedup=True with half of the picture on twos": rnvfi.Interpolate(half_on_twos, 2, dedup=True, device=device),
        "shutter_angle=180": rnvfi.Interpolate(clip, 2, shutter_angle=180, device=device),
        "ReplaceFrames, every other frame": rnvfi.ReplaceFrames(long_clip, range(1, stop + 8, 2), device=device),
        "60 to 24 fps": rnvfi.Interpolate(long_clip, "2/5", device=device),
        "60 to 24 fps, shutter_angle=180": rnvfi.Interpolate(long_clip, "2/5", shutter_angle=180, device=device),
    }
    for name in list(outputs):
        output = outputs.pop(name)
        yield name, _measure_rate(output[:start].frames(), output[start:stop].frames())

    arrays = [np.stack(list(frame)) for frame in distinct.resize.Bicubic(format=vs.RGB24).frames()]
    inputs: dict[str, list[Any]] = {"arrays": arrays}
    if device.type != "cpu":
        inputs[f"tensors on {device}"] = [torch.from_numpy(array).to(device) for array in arrays]
    for name, frames in inputs.items():
        source = ((frames + frames[-2:0:-1]) * source_count)[:source_count]
        stream = rnvfi.Interpolator(device=device).stream(source, 2)
        yield f"Interpolator, {name}", _measure_rate(islice(stream, start), islice(stream, stop - start))


def measure_interfaces(path: Path | None, device: torch.device) -> Iterator[tuple[str, float | str]]:
    """Yield each interface's output frames per second, by default at 2x, and the start-up time of the command line."""
    for size in ("480p", "1080p"):
        for name, rate in _measure_size(path, size, device):
            yield f"{size}: {name}, output frames/s", rate
    command = [sys.executable, "-c", "from vsrnvfi.cli.main import app; app()", "--help"]
    try:
        seconds = time_call(lambda: subprocess.run(command, capture_output=True, check=True), torch.device("cpu"), 2)
        yield "vsrnvfi --help, s", round(seconds, 2)
    except subprocess.CalledProcessError as error:  # The command line needs a newer Python than the benchmarks do.
        yield "vsrnvfi --help failed", error.stderr.decode().strip().splitlines()[-1]
