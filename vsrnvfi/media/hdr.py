"""Reads static HDR metadata from frame properties."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class MasteringDisplay(NamedTuple):
    chromaticities: list[tuple[float, float]]
    """The CIE x and y of red, green, blue and the white point."""
    max_luminance: float
    """In candelas per square metre."""
    min_luminance: float

    def encode_st2086(self) -> list[int]:
        """Return the values in the order and units of SMPTE ST 2086: green, blue, red, white, maximum, minimum."""
        red, green, blue, white = self.chromaticities
        coordinates = [round(value * 50000) for point in (green, blue, red, white) for value in point]
        return [*coordinates, round(self.max_luminance * 10000), round(self.min_luminance * 10000)]


def read_mastering_display(props: Mapping[str, Any]) -> MasteringDisplay | None:
    if "MasteringDisplayPrimariesX" not in props:
        return None
    x, y = ([*props[f"MasteringDisplayPrimaries{axis}"], props[f"MasteringDisplayWhitePoint{axis}"]] for axis in "XY")
    luminances = (props.get(f"MasteringDisplay{limit}Luminance", 0.0) for limit in ("Max", "Min"))
    return MasteringDisplay(list(zip(x, y, strict=True)), *luminances)


def read_light_levels(props: Mapping[str, Any]) -> tuple[int, int] | None:
    """Return MaxCLL and MaxFALL, in candelas per square metre."""
    if "ContentLightLevelMax" not in props:
        return None
    return props["ContentLightLevelMax"], props.get("ContentLightLevelAverage", 0)


def has_static_metadata(props: Mapping[str, Any]) -> bool:
    return bool(read_mastering_display(props) or read_light_levels(props))
