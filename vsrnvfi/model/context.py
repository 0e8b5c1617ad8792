"""Context features: equation 1."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vsrnvfi.model.layers import ConvLeakyReLU, ConvStack, build_convolution
from vsrnvfi.ops.filters import apply_high_pass, downsample_by_two

COLOUR_GAIN = 12.0
"""Scales the differences between frames in [0, 1] to about one."""
_TARGET_CONTRAST = 0.1
_MAX_CONTRAST_GAIN = 8.0


class Context(NamedTuple):
    frame: Tensor
    """Luma and chroma (B, 3, h, w), at the working size."""
    features: Tensor
    """The paper's C, of shape (B, C, h, w)."""
    coarse: Tensor
    """The features and then the scaled frame (B, C + 3, h / 2, w / 2), on the flow's grid."""


def compute_contrast_gain(frame: Tensor) -> Tensor:
    """Return the gain (B, 1, 1, 1) that gives a dim frame normal contrast, so that it is matched like any other."""
    contrast = frame.var((2, 3), keepdim=True).sum(1, keepdim=True).sqrt()
    return (_TARGET_CONTRAST / contrast.clamp(min=1e-6)).clamp(1, _MAX_CONTRAST_GAIN)


class ContextNetwork(nn.Module):
    """The paper's network C. Its input is high-pass filtered, so an offset on any plane changes nothing."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = ConvStack(ConvLeakyReLU(3, 2 * channels), build_convolution(2 * channels, channels, gain=0.7))

    def forward(self, frame: Tensor) -> Context:
        features = self.layers(apply_high_pass(frame, 2) * COLOUR_GAIN)
        return Context(frame, features, downsample_by_two(torch.cat([features, frame * COLOUR_GAIN], 1)))
