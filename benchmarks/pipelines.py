"""Times whole jobs, start-up included: through vspipe into ffmpeg, and by `vsrnvfi convert` with its options."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.clips import extend_clip, load_clip, preload_clip

_SCRIPT = """
import os
import vapoursynth as vs
import vsrnvfi as rnvfi
output = rnvfi.Interpolate(vs.core.bs.VideoSource("in.mp4", cachemode=0), 2, device=os.environ["BENCHMARK_DEVICE"])
output.set_output()
if __name__ == "__main__":
    for _ in output.frames(close=True):
        pass
"""
_PACED_IMPORT = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); import benchmarks.paced_engine\n"
_ENCODE = ["ffmpeg", "-v", "error", "-y", "-i", "-", "-c:v", "libx264", "-crf", "14", "-preset", "ultrafast"]
_VSPIPE = shutil.which("vspipe", path=sysconfig.get_path("scripts")) or "vspipe"
_PACED_SOURCE_FRAME_COUNT = 3000
_DISTINCT_FRAME_COUNT = 24

Pipeline = list[list[str]]


def _build_command(arguments: str, prelude: str = "") -> list[str]:
    return [sys.executable, "-c", f"{prelude}from vsrnvfi.cli.main import app; app()", *arguments.split()]


def _build_convert(device: torch.device, options: str = "", prelude: str = "") -> Pipeline:
    return [_build_command(f"convert in.mp4 out.mp4 -y --option preset=ultrafast --device {device} {options}", prelude)]


def _time_jobs(
    pipelines: dict[str, Pipeline], path: Path | None, size: str, frame_count: int, device: torch.device
) -> Iterator[tuple[str, float]]:
    environment = os.environ | {"BENCHMARK_DEVICE": str(device)}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "script.vpy").write_text(_SCRIPT)
        Path(directory, "paced.vpy").write_text(_PACED_IMPORT + _SCRIPT)
        clip = extend_clip(preload_clip(load_clip(path, size, "8-bit", _DISTINCT_FRAME_COUNT)), frame_count)
        with subprocess.Popen([*_ENCODE, "in.mp4"], stdin=subprocess.PIPE, cwd=directory) as encoder:
            clip.output(encoder.stdin, y4m=True)
        for name, commands in pipelines.items():
            start_time, processes = time.perf_counter(), list[subprocess.Popen[bytes]]()
            for command in commands:
                stdin = processes[-1].stdout if processes else subprocess.DEVNULL
                processes.append(
                    subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, cwd=directory, env=environment)
                )
            if any([process.wait() for process in processes]):  # noqa: C419
                raise RuntimeError(f"{name} failed")
            yield f"{frame_count} frames of {size} {name}, s", round(time.perf_counter() - start_time, 1)


def time_pipelines(path: Path | None, device: torch.device) -> dict[str, float]:
    """Compare the ways to run one job, with the real engine and with one at the pace of a fast GPU."""
    subprocess.run(_build_command("setup-vspipe"), stdout=subprocess.DEVNULL, check=True)
    pipelines = {
        "inside Python": [[sys.executable, "script.vpy"]],
        "vspipe into ffmpeg": [[_VSPIPE, "-c", "y4m", "script.vpy", "-"], [*_ENCODE, "out.mp4"]],
        "vsrnvfi convert": _build_convert(device),
    }
    metrics = dict(_time_jobs(pipelines, path, "1080p", 24 if device.type == "cpu" else 240, device))
    return metrics | time_paced_pipelines(path, device) | time_workers(path, device)


def time_paced_pipelines(path: Path | None, device: torch.device) -> dict[str, float]:
    pipelines = {
        "paced, vspipe into ffmpeg": [[_VSPIPE, "-c", "y4m", "paced.vpy", "-"], [*_ENCODE, "out.mp4"]],
        "paced, vsrnvfi convert": _build_convert(device, "--segment-frames 500", _PACED_IMPORT),
    }
    return dict(_time_jobs(pipelines, path, "480p", _PACED_SOURCE_FRAME_COUNT, device))


def time_workers(path: Path | None, device: torch.device) -> dict[str, float]:
    frame_count = 48 if device.type == "cpu" else 1200
    options = [f"--jobs {count} --segment-frames {frame_count // 2}" for count in (1, 2)]
    pipelines = {f"convert {option}": _build_convert(device, option) for option in options}
    return dict(_time_jobs(pipelines, path, "480p", frame_count, device))
