"""The user's choices, and their validation. This module imports nothing heavy, so the command line starts quickly."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Literal, NamedTuple, get_args

from vsrnvfi.timing.rates import Number, parse_fraction
from vsrnvfi.timing.timeline import Exposure

Preset = Literal["fast", "balanced", "best"]
Cuts = Literal["hold", "blend", "ignore"]
View = Literal["flow", "confidence", "range", "null", "blend"]

MAX_DUPLICATE_RUN = 4
"""A picture that is shown for more frames than this is an intended hold."""
SCENE_CHANGE_CONTEXT = 2
"""The number of frame pairs on each side that scene-change detection compares a pair with."""


class InferencePass(NamedTuple):
    """One pass of test-time augmentation."""

    scale: float
    """The working size, as a multiple of the default."""
    flipped_axes: tuple[int, ...] = ()
    """0 is x, and 1 is y."""


PRESET_PASSES: dict[Preset, tuple[InferencePass, ...]] = {
    "fast": (InferencePass(0.45),),
    "balanced": (InferencePass(1.0),),
    "best": (InferencePass(1.0), InferencePass(1.15, (0, 1)), InferencePass(0.6, (0,))),
}
"""The passes make different errors, so their frames are averaged. Detection uses the first, which is not flipped."""


def validate_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Raise a ValueError that names the argument `name` if `value` is not in `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def parse_shutter_angle(value: Number, name: str = "shutter_angle") -> Fraction:
    """Parse and validate an angle in degrees. `name` is the argument's, for the error."""
    if not 0 <= (angle := parse_fraction(value, name)) <= 360:
        raise ValueError(f"{name} must be from 0 to 360 degrees, not {value!r}")
    return angle


@dataclass(frozen=True)
class Settings:
    preset: Preset = "balanced"
    cuts: Cuts = "hold"
    dedup: bool = False
    view: View | None = None
    """Selects an intermediate result of the model to return as 8-bit RGB, instead of the frame."""
    shutter_angle: Fraction = Fraction(0)
    """The exposure in degrees, where 360 is the duration of an output frame."""
    grain: float = 1.0
    """The fraction of the lost grain to restore."""

    def __post_init__(self) -> None:
        validate_choice("preset", self.preset, get_args(Preset))
        validate_choice("cuts", self.cuts, get_args(Cuts))
        validate_choice("dedup", self.dedup, (False, True))
        if not (isinstance(self.grain, Real) and 0 <= float(self.grain) <= 1):
            raise ValueError(f"grain must be a number from 0 to 1, not {self.grain!r}")

    @property
    def has_regional_dedup(self) -> bool:
        """A view shows one synthesis, so it leaves out the regions that are held at their own cadence."""
        return self.dedup and not self.view

    @property
    def window_radius(self) -> int:
        """The number of source frames on each side of an interval that its new frames can depend on."""
        # The outermost pairs only inform the camera's trajectory. With less context, they err towards a cut.
        return (3 * MAX_DUPLICATE_RUN if self.dedup else 2) + (SCENE_CHANGE_CONTEXT - 1) * (self.cuts != "ignore")

    def get_source_window(self, position: Fraction, frame_count: int | None, exposure: Exposure | None = None) -> range:
        """Return the source frames that the output at `position` depends on. A window of one frame means a copy.

        Positions from the last source frame onwards repeat that frame. A `frame_count` of None means a loop, whose
        indices go on past both ends.
        """
        index = math.floor(position) if frame_count is None else min(math.floor(position), frame_count - 1)
        if exposure:
            # A position that is held at the end of a shot takes the exposure of the frame before it.
            first_index = math.floor(exposure.start - position + index)
            return _build_window(first_index, math.floor(exposure.end), self.window_radius, frame_count)
        if index + 1 == frame_count or (position.denominator == 1 and not self.dedup and not self.view):
            return range(index, index + 1)
        return _build_window(index, index, self.window_radius, frame_count)

    def get_scene_change_window(self, index: int, frame_count: int | None) -> range:
        """Return the source frames that decide whether frame `index` ends a shot, or none if it has no successor."""
        if frame_count is not None and not 0 <= index < frame_count - 1:
            return range(0)
        return _build_window(index, index, self.window_radius if self.dedup else SCENE_CHANGE_CONTEXT, frame_count)


def _build_window(first_index: int, last_index: int, radius: int, frame_count: int | None) -> range:
    """Return the frames of the intervals `first_index` to `last_index`, and `radius` more on each side."""
    start, stop = first_index - radius, last_index + radius + 2
    return range(start, stop) if frame_count is None else range(max(0, start), min(frame_count, stop))
