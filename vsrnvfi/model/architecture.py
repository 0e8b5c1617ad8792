"""The sizes and variants of the model. The shipped network and the paper's are two values of one class."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

ChannelCount = Annotated[int, Field(ge=1, le=2048)]
OptionalWidths = Annotated[tuple[ChannelCount, ...], Field(max_length=12)]
Widths = Annotated[tuple[ChannelCount, ...], Field(min_length=1, max_length=12)]
"""The channel count of a U-Net at each level, finest first."""


@dataclass(frozen=True)
class Architecture:
    """Weights files store these fields. A field that a file lacks takes its default, which must then change nothing.

    pydantic checks the annotated limits when the fields come from a file or from the command line.
    """

    flow: Literal["pyramid", "raft"] = "pyramid"
    raft_iterations: Annotated[int, Field(ge=1, le=1000)] = 12
    reduction: Annotated[int, Field(ge=1, le=256)] = 2
    """The minimum downscale factor from the frame size to the working size, at which the networks run."""
    max_area: Annotated[int, Field(ge=0)] | None = 480 * 270
    """The approximate maximum of the working size, in pixels."""
    context: ChannelCount = 8
    """The number of context feature channels."""
    encoder_widths: Annotated[tuple[ChannelCount, ...], Field(min_length=2, max_length=12)] = (16, 32, 32)
    """The flow encoder's channel counts: the first at the working size, and the rest at half of it."""
    flow_widths: Widths = (32, 64)
    completion_widths: OptionalWidths = ()
    """Empty disables occlusion-aware flow completion."""
    confidence_widths: Widths = (16, 32, 48)
    refinement_widths: Widths = (32, 48, 80)
    range_widths: Widths = (48, 64, 112)
    null_widths: Widths = (24, 40)
    fusion_widths: OptionalWidths = ()
    """Empty trains without the full-size fusion stage. The engine then uses that of the shipped weights."""
    line: bool = True
    """Linear fallback: whether the confidence network may choose a straight line although it has neighbours."""
    stretch: bool = False
    """Acceleration scaling: whether the confidence network may scale the fitted acceleration."""
    camera: bool = False
    """Camera motion compensation: whether camera shake is estimated separately from each pixel's trajectory."""
    despeckle: bool = False
    """Whether the cracks of the splat are filled, and regions with rough flows are smoothed."""
    sharpening: Annotated[float, Field(ge=-1, le=10, allow_inf_nan=False)] = 0.0
    """The maximum fraction by which the null network may amplify detail, to offset the blur of blending."""
    trajectory: Literal["focalized", "linear", "quadratic2", "quadratic3", "cubic"] = "focalized"
    synthesis: Literal["both", "range", "null", "unet"] = "both"

    def compute_working_size(self, height: int, width: int, scale: float = 1.0) -> tuple[int, int]:
        """Return the even height and width at which the networks run. `scale` multiplies the default size."""
        ratio = 1 / self.reduction
        if self.max_area:
            ratio = min(ratio, (self.max_area / (height * width)) ** 0.5)
        ratio = min(1.0, ratio * scale)
        return max(4, 2 * round(height * ratio / 2)), max(4, 2 * round(width * ratio / 2))
