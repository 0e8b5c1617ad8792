"""Frame interpolation: `Interpolate` and its related filters for VapourSynth, and `Interpolator` for tensors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vsrnvfi.interpolator import Interpolator
    from vsrnvfi.plugin.filters import Inspect, Interpolate, ReplaceFrames, Retime, compute_ramp_positions

__all__ = ["Inspect", "Interpolate", "Interpolator", "ReplaceFrames", "Retime", "compute_ramp_positions"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `Interpolator` and training run without VapourSynth."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("vsrnvfi.interpolator" if name == "Interpolator" else "vsrnvfi.plugin.filters"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
