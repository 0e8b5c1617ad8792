"""Runs the plugin as it does for a GPU, with or without the engine."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import vapoursynth as vs

from vsrnvfi.engine.engine import GPU_BATCH_SIZE, Engine
from vsrnvfi.engine.frames import HostFrame
from vsrnvfi.engine.requests import Request, Result
from vsrnvfi.plugin import filters

_THREAD_COUNT = 16


@contextmanager
def use_gpu_scheduling() -> Iterator[None]:
    """Give new filters a GPU's batch size, and VapourSynth a workstation's thread count."""
    previous_thread_count, vs.core.num_threads = vs.core.num_threads, _THREAD_COUNT
    try:
        with patch.object(filters, "Engine", partial(Engine, batch_size=GPU_BATCH_SIZE)):
            yield
    finally:
        vs.core.num_threads = previous_thread_count


def replace_engine(render_frame: Callable[[], HostFrame | None]) -> Any:
    """Return a patch with which `render_frame` gives every new frame, where None is a copy, and no cut is found."""

    def submit_request(request: Request) -> Any:
        result = Result(render_frame() if len(request.frames) > 1 else None, math.floor(request.position))
        return SimpleNamespace(wait=lambda: result)

    return patch.multiple(
        Engine,
        submit_requests=lambda _, requests: list(map(submit_request, requests)),
        detect_scene_change=lambda *_: False,
    )
