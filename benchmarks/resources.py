"""Latency, memory, and the splat kernel alone."""

import multiprocessing
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import torch

from benchmarks.clips import extend_clip, load_clip, preload_clip, render_clip
from benchmarks.timing import time_call
from vsrnvfi import Interpolate
from vsrnvfi.ops.splat import splat_sum, splat_sum_in_pytorch


def run_in_subprocess[R](function: Callable[..., R], *arguments: object) -> R:
    """Call `function` in a new process, where no cache is warm and no earlier memory peak hides its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _get_resident_megabytes() -> float:
    return float(psutil.Process().memory_info().rss / 1e6)


def measure_latency_and_memory(path: Path | None, size: str, device: torch.device) -> dict[str, float]:
    frame_count = 32
    clip = preload_clip(load_clip(path, size, "8-bit", frame_count))
    samples, stop_event = [_get_resident_megabytes()], threading.Event()

    def sample_memory() -> None:
        while not stop_event.wait(0.02):
            samples.append(_get_resident_megabytes())

    threading.Thread(target=sample_memory, daemon=True).start()
    start_time = time.perf_counter()
    output = Interpolate(clip, 2, device=device)
    output.get_frame(1)
    first_frame_time = time.perf_counter()
    output.get_frame(2 * frame_count - 7)
    metrics = {"first new frame, s": first_frame_time - start_time, "a seek, s": time.perf_counter() - first_frame_time}
    render_clip(output)
    stop_event.set()
    metrics["peak memory above the interpreter's, MB"] = max(samples) - samples[0]
    if device.type == "cuda":
        metrics["peak GPU memory, MB"] = torch.cuda.max_memory_reserved(device) / 1e6
    return {f"{size}: {name}": round(value, 2) for name, value in metrics.items()}


def run_soak_test(path: Path | None, frame_count: int, device: torch.device) -> dict[str, float]:
    """Return the speed and the memory in the first and the last tenth of a long run, on small frames."""
    clip = preload_clip(load_clip(path, "480p", "8-bit", 12).resize.Bilinear(64, 36))
    output = Interpolate(extend_clip(clip, frame_count), 2, device=device)[:frame_count]
    times, megabytes = [time.perf_counter()], [0.0]
    for n, _ in enumerate(output.frames(close=True), 1):
        if n % (frame_count // 10) == 0:
            times.append(time.perf_counter())
            megabytes.append(_get_resident_megabytes())
    metrics = {}
    for name, index in (("first", 1), ("last", 10)):
        label = f"{name} tenth of {frame_count} frames"
        metrics[f"{label}: ms per frame"] = (times[index] - times[index - 1]) * 1e4 / frame_count
        metrics[f"{label}: memory, MB"] = megabytes[index]
    return {name: round(value, 1) for name, value in metrics.items()}


def time_splat(device: torch.device) -> dict[str, float]:
    """Time the kernel and its definition at the shape of the model's largest splat for 1080p."""
    values = torch.rand(2, 17, 270, 480, device=device)
    flow = torch.nn.functional.interpolate(torch.randn(2, 2, 9, 16, device=device) * 8, (270, 480), mode="bilinear")
    functions = {"definition": splat_sum_in_pytorch} | ({"kernel": splat_sum} if device.type == "cuda" else {})
    return {
        f"splat {name}, ms": round(time_call(partial(function, values, flow), device, 20) * 1e3, 3)
        for name, function in functions.items()
    }
