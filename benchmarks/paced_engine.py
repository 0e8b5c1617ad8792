"""Replaces the engine, on import, by one that takes as long as a fast GPU and uses no CPU time."""

import threading
import time
from contextlib import ExitStack

from benchmarks.stand_in_engine import replace_engine, use_gpu_scheduling

OUTPUT_RATE = 300
"""In frames per second at 2x, where every second frame is new."""

_device_lock, _patches = threading.Lock(), ExitStack()


def _occupy_device() -> None:
    with _device_lock:
        time.sleep(2 / OUTPUT_RATE)


_patches.enter_context(use_gpu_scheduling())
_patches.enter_context(replace_engine(_occupy_device))
