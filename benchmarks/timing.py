"""Times a function on a device."""

import time
from collections.abc import Callable

import torch


def time_call(function: Callable[[], object], device: torch.device, repeat_count: int) -> float:
    """Return the mean duration of a call in seconds, after one warm-up call."""
    function()
    torch.get_device_module(device).synchronize()
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        function()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start_time) / repeat_count
