"""Measures combing and repeated fields, by comparing low-pass filtered fields of consecutive frames.

FFmpeg's idet filter compares unfiltered lines, and so misses the pulldown in grainy or slow footage.
"""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from vsrnvfi.timing.cadence import FrameFlags

_MAX_UNTAGGED_HEIGHT = 576
"""Standard-definition NTSC video is measured without an interlacing tag too, since re-encoding often loses it."""
_MIN_HEIGHT, _MAX_WIDTH = 16, 180
_NOISE_LEVEL = 1.5
"""Differences between filtered fields up to this many 8-bit code values are ignored."""
_ERROR_FLOOR, _ERROR_RATIO = 1e-3, 3
"""One error exceeds another if it is more than `_ERROR_RATIO` times as large, after adding `_ERROR_FLOOR` to both."""

Field = NDArray[np.floating]


class FieldAnalyser:
    """Collects the `FrameFlags` of each frame in `flags`."""

    def __init__(self, frame_rate: Fraction) -> None:
        self.flags = bytearray()
        self._is_ntsc = round(frame_rate) == 30
        self._reformatter = VideoReformatter()
        self._previous_fields: tuple[Field, Field] | None = None

    def __getstate__(self) -> dict[str, bytearray]:
        return {"flags": self.flags}

    def add_frame(self, frame: av.VideoFrame) -> None:
        flags = FrameFlags.TAGGED_REPEAT if frame.repeat_pict else FrameFlags(frame.interlaced_frame)
        is_candidate = frame.interlaced_frame or (self._is_ntsc and frame.height <= _MAX_UNTAGGED_HEIGHT)
        fields = None
        # Field matching would not move an alpha plane with the colour planes.
        if is_candidate and frame.height >= _MIN_HEIGHT and not any(c.is_alpha for c in frame.format.components):
            fields = self._filter_fields(frame)
            if self._previous_fields and self._previous_fields[0].shape == fields[0].shape:
                flags |= _compare_fields(*self._previous_fields, *fields)
        self._previous_fields = fields
        self.flags.append(flags)

    def _filter_fields(self, frame: av.VideoFrame) -> tuple[Field, Field]:
        """Return the luma of the top and the bottom field, blurred equally and sampled at the same positions."""
        width = min(_MAX_WIDTH, max(1, frame.width // 4))
        luma = self._reformatter.reformat(frame, width, frame.height, "gray", interpolation="AREA").to_ndarray()
        lines = luma[: frame.height // 2 * 2].astype(np.float32)
        # These are the even and the odd taps of the binomial kernel (1, 4, 6, 4, 1).
        top = (lines[2:-2:2] + lines[4::2]) / 2
        bottom = (lines[1:-4:2] + 6 * lines[3:-2:2] + lines[5::2]) / 8
        return (top[:-1:2] + top[1::2]) / 2, (bottom[:-1:2] + bottom[1::2]) / 2


def _compute_error(first: Field, second: Field) -> float:
    return float(np.square(np.maximum(np.abs(first - second) - _NOISE_LEVEL, 0)).mean()) + _ERROR_FLOOR


def _compare_fields(previous_top: Field, previous_bottom: Field, top: Field, bottom: Field) -> FrameFlags:
    top_change, bottom_change = _compute_error(top, previous_top), _compute_error(bottom, previous_bottom)
    # In interlaced video, one of these pairs is one field apart, and the other is three.
    top_first_error, bottom_first_error = _compute_error(top, previous_bottom), _compute_error(bottom, previous_top)
    is_progressive = min(top_first_error, bottom_first_error) > _ERROR_RATIO * _compute_error(top, bottom)
    conditions = {
        FrameFlags.TOP_REPEATED: bottom_change > _ERROR_RATIO * top_change,
        FrameFlags.BOTTOM_REPEATED: top_change > _ERROR_RATIO * bottom_change,
        FrameFlags.MEASURED_PROGRESSIVE: is_progressive,
        FrameFlags.MEASURED_TOP_FIRST: not is_progressive and bottom_first_error > _ERROR_RATIO * top_first_error,
        FrameFlags.MEASURED_BOTTOM_FIRST: not is_progressive and top_first_error > _ERROR_RATIO * bottom_first_error,
    }
    return FrameFlags(sum(flag for flag, applies in conditions.items() if applies))
