"""The CUDA streams on which the phases of consecutive batches overlap.

Analysis consists of many kernels that are too small to fill a GPU, and a transfer leaves it idle. So both run beside
the rendering of the previous batch, which uses the device thread's own stream.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Literal

import torch

type Stream = torch.cuda.Stream | None
"""None on a device without CUDA streams, where all work is in order."""


@cache
def get_stream(device: torch.device, phase: Literal["upload", "analysis", "download"]) -> Stream:
    """Return the stream of `phase`. It has priority, since the rendering depends on it."""
    return torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None


def use_stream(stream: Stream) -> AbstractContextManager[object]:
    return nullcontext() if stream is None else torch.cuda.stream(stream)
