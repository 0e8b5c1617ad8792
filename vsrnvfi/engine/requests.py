"""The engine's requests and results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import torch

from vsrnvfi.engine.frames import Frame, FrameFormat, Plane
from vsrnvfi.timing.timeline import Exposure


class StaticMask(NamedTuple):
    """The user's `protect` mask for one frame."""

    frame_index: int
    """Identifies the mask in the device's cache."""
    plane: Plane
    """8-bit samples of the frame's size, where 255 means static."""


@dataclass(frozen=True)
class Request:
    position: Fraction
    """The output frame's position, in source frames."""
    frames: Mapping[int, Frame]
    """The frames of `Settings.get_source_window`, by index. In one engine, an index must always mean the same frame.

    If the frame at `position` is absent, it is rebuilt from these.
    """
    frame_format: FrameFormat
    durations: Mapping[int, float] = field(default_factory=dict)
    """The durations of all of `frames` in seconds, or nothing for a constant rate."""
    nominal_duration: float | None = None
    """The duration of a frame while a variable-rate clip runs at its full rate."""
    scene_changes: frozenset[int] = frozenset()
    """The indices of frames that are known to end their shot."""
    static_mask: StaticMask | None = None
    output_device: torch.device | None = None
    """The device on which to return a tensor, if `frames` are tensors. None returns a `HostFrame`."""
    exposure: Exposure | None = None
    """The positions to integrate over, for motion blur."""

    def can_batch_with(self, other: "Request") -> bool:
        return self.frame_format == other.frame_format and self.output_device == other.output_device


class Result(NamedTuple):
    frame: Frame | None
    """The new frame, of the same kind as the request's frames. None means a copy of the frame `nearest_index`."""
    nearest_index: int
    """The nearer source frame of the shot that is shown."""
