"""Reads the source's frame properties, and writes the output's."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import vapoursynth as vs

_MAX_DURATION_TERM = 2**31 - 1
"""mpv reads `_DurationNum` and `_DurationDen` as 32-bit integers."""


class SourceFrameProps(NamedTuple):
    duration: Fraction | None
    starts_shot: bool
    ends_shot: bool
    chroma_location: int
    has_alpha: bool


def read_duration(props: Mapping[str, Any]) -> Fraction | None:
    """Return a frame's duration in seconds, or None if it has none."""
    return _divide_terms(props.get("_DurationNum", 0), props.get("_DurationDen", 0))


@lru_cache(maxsize=64)
def _divide_terms(numerator: float, denominator: float) -> Fraction | None:
    return Fraction(numerator) / Fraction(denominator) if numerator > 0 and denominator > 0 else None


def fill_missing_durations(durations: Sequence[Fraction | None]) -> list[Fraction]:
    """Give each frame without a duration that of the frame before it. Returns nothing if no frame has one.

    BestSource gives none to the last frame of a file, which splicing can put anywhere in a clip.
    """
    if (previous := next(filter(None, durations), None)) is None:
        return []
    return [previous := duration or previous for duration in durations]


def write_duration(props: MutableMapping[str, Any], seconds: Fraction) -> None:
    if max(seconds.as_integer_ratio()) > _MAX_DURATION_TERM:
        seconds = seconds.limit_denominator(max(1, _MAX_DURATION_TERM // math.ceil(seconds)))
    props["_DurationNum"], props["_DurationDen"] = seconds.as_integer_ratio()


def read_props(index: int, frame: vs.VideoFrame) -> SourceFrameProps:
    """Read the properties of source frame `index`. Raises a ValueError if it is interlaced."""
    props = frame.props
    if props.get("_FieldBased", 0):
        raise ValueError(
            f"frame {index} is interlaced (_FieldBased={props['_FieldBased']}). Deinterlace first; or, if the tag is"
            " wrong, clear it with clip.std.SetFieldBased(0)"
        )
    return SourceFrameProps(
        read_duration(props),
        bool(props.get("_SceneChangePrev")),
        bool(props.get("_SceneChangeNext")),
        location if isinstance(location := props.get("_ChromaLocation", 0), int) else 1,
        "_Alpha" in props and isinstance(props["_Alpha"], vs.VideoFrame),
    )


def get_scene_changes(frames: Mapping[int, SourceFrameProps]) -> frozenset[int]:
    """Return the indices of the frames that the scene-change properties mark as the last of a shot."""
    last_indices = [index for index, props in frames.items() if props.ends_shot]
    return frozenset(last_indices + [index - 1 for index, props in frames.items() if props.starts_shot])


def write_scene_changes(
    props: MutableMapping[str, Any],
    scene_changes: frozenset[int],
    previous: int,
    current: int,
    following: int,
    writes_zeros: bool,
) -> None:
    """Mark only the output frames beside a cut. The indices are the source frames of three consecutive outputs."""
    for name, neighbour in (("_SceneChangePrev", previous), ("_SceneChangeNext", following)):
        is_cut = any(min(current, neighbour) <= index < max(current, neighbour) for index in scene_changes)
        if is_cut or writes_zeros or name in props:
            props[name] = int(is_cut)
