"""The host's time for each new frame at 2x, which limits the rate on a fast GPU. No GPU is needed."""

import time
from unittest.mock import patch

import vapoursynth as vs

from benchmarks.clips import SIZES, render_clip
from benchmarks.simulated_gpu import META_DEVICE, SimulatedGpu, simulate_gpu
from benchmarks.stand_in_engine import replace_engine, use_gpu_scheduling
from vsrnvfi.plugin import filters
from vsrnvfi.plugin.frames import read_frame

_RUN_COUNT, _NEW_FRAMES_PER_RUN = 6, 200
_FRAME_SIZES = {"1080p": SIZES["1080p"], "64 x 64": (64, 64)}
"""Only the copies depend on the size, and they release the GIL. So the small size's time bounds that under the GIL."""


def _time_plugin(clip: vs.VideoNode, name: str) -> dict[str, float]:
    """Return the times of the fastest run, since the first runs capture graphs."""
    output, samples = filters.Interpolate(clip, 2, device="cpu"), []
    for run_index in range(_RUN_COUNT):
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        render_clip(output[2 * _NEW_FRAMES_PER_RUN * run_index :][: 2 * _NEW_FRAMES_PER_RUN])
        samples.append((time.perf_counter() - start_time, time.process_time() - start_cpu_time))
    elapsed_time, cpu_time = (round(seconds * 1e3 / _NEW_FRAMES_PER_RUN, 2) for seconds in min(samples))
    return {f"{name}, ms per new frame": elapsed_time, f"{name}, CPU ms of all threads per new frame": cpu_time}


def _measure_size(size_name: str, width: int, height: int) -> dict[str, float]:
    clip = vs.core.std.BlankClip(None, width, height, vs.YUV420P8, _RUN_COUNT * _NEW_FRAMES_PER_RUN + 1, keep=True)
    constant_frame = read_frame(clip.get_frame(0))
    with use_gpu_scheduling():
        with replace_engine(lambda: constant_frame):
            metrics = _time_plugin(clip, f"{size_name}: plugin with a constant engine")
        with simulate_gpu(SimulatedGpu()), patch.object(filters, "select_devices", lambda _: [META_DEVICE]):
            return metrics | _time_plugin(clip, f"{size_name}: plugin and engine with no-op launches")


def measure_host_time() -> dict[str, float]:
    """Time the plugin with a constant in place of the engine, and then with the engine on a simulated GPU."""
    return {key: value for name, size in _FRAME_SIZES.items() for key, value in _measure_size(name, *size).items()}
