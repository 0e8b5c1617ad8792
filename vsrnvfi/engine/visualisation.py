"""Images of the model's intermediate results, like the paper's Figures 5 and 6."""

import torch
from torch import Tensor

from vsrnvfi.model.motion import TrajectoryEstimate
from vsrnvfi.model.synthesis import Synthesis, blend_directions
from vsrnvfi.ops.colour import convert_yuv_to_rgb
from vsrnvfi.ops.warp import compute_magnitude
from vsrnvfi.settings import View

_CORRECTION_GAIN = 4.0
_HALF_SATURATION_SPEED = 0.01
"""The speed, in frame widths per frame, at which the flow's colour has half its saturation."""


def draw_view(view: View, estimate: TrajectoryEstimate, synthesis: Synthesis) -> Tensor:
    """Return RGB (B, 3, ·, ·) in [0, 1]. Flow and confidence are those of the interval's first frame, on its pixels."""
    if view == "flow":
        flow = estimate.flow_to_next.chunk(2)[0]
        direction = flow / (compute_magnitude(flow) + _HALF_SATURATION_SPEED * flow.shape[-1])
        return convert_yuv_to_rgb(torch.cat([torch.full_like(flow[:, :1], 0.5), direction.flip(1) * 0.35], 1))
    if view == "confidence":
        return estimate.confidence.chunk(2)[0]
    if view == "blend":
        return 1 - synthesis.blend.expand(-1, 3, -1, -1)
    correction = synthesis.range_part if view == "range" else synthesis.null_part
    return 0.5 + convert_yuv_to_rgb(blend_directions(correction, synthesis.blend)) * _CORRECTION_GAIN
