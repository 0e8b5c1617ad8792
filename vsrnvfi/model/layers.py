"""The building blocks that all the networks share."""

from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from vsrnvfi.model.architecture import Widths
from vsrnvfi.ops.concatenate import concatenate_inputs
from vsrnvfi.ops.convolution import convolve_leaky_relu, convolve_to_planar, convolve_upsample_add

NEGATIVE_SLOPE = 0.1
INPUT_LIMIT = 4.0
"""Clamping inputs to this keeps HDR values and wild flows within the training range, and within half precision."""


def build_convolution(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, gain: float = 1.0
) -> nn.Conv2d:
    """Build a He-initialised layer. Output layers take a small `gain`, so that training starts near the identity."""
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=(kernel_size - stride + 1) // 2)
    nn.init.normal_(layer.weight, std=gain * (2 / (in_channels * kernel_size**2)) ** 0.5)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class ConvLeakyReLU(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> None:
        super().__init__(build_convolution(in_channels, out_channels, kernel_size, stride))

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        return convolve_leaky_relu(input, cast(nn.Conv2d, self[0]), NEGATIVE_SLOPE, residual)


class ConvStack(nn.Sequential):
    """`ConvLeakyReLU` layers and then a linear one. Like `UNet`, it takes and returns planar fp32 tensors."""

    def forward(self, *inputs: Tensor) -> Tensor:
        *layers, head = self
        hidden = prepare_inputs(self, *inputs)
        for layer in layers:
            hidden = layer(hidden)
        return convolve_to_planar(hidden, cast(nn.Conv2d, head))


def prepare_inputs(network: nn.Module, *inputs: Tensor) -> Tensor:
    """Concatenate fp32 tensors of about unit scale, in the dtype and memory format of `network`."""
    return concatenate_inputs(list(inputs), INPUT_LIMIT, next(network.parameters()).dtype)


def disable_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Return a context that keeps sub-pixel arithmetic in fp32 during mixed-precision training."""
    return torch.autocast(like.device.type, enabled=False) if not torch.is_inference_mode_enabled() else nullcontext()


class UNet(nn.Module):
    """A U-Net with additive skip connections, for any size. Its output is `stride` times smaller than its input."""

    def __init__(self, in_channels: int, widths: Widths, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            ConvLeakyReLU(in_channels, widths[0], stride, stride), ConvLeakyReLU(widths[0], widths[0])
        )
        levels = list(pairwise(widths))
        self.down = nn.ModuleList(
            nn.Sequential(ConvLeakyReLU(fine, coarse, 3, 2), ConvLeakyReLU(coarse, coarse)) for fine, coarse in levels
        )
        self.bottleneck = ConvLeakyReLU(widths[-1], widths[-1])
        self.channel_projections = nn.ModuleList(
            build_convolution(coarse, fine, 1, gain=0.5) for fine, coarse in reversed(levels)
        )
        self.up = nn.ModuleList(ConvLeakyReLU(fine, fine) for fine, _ in reversed(levels))
        self.head = build_convolution(widths[0], out_channels, 1, gain=0.02)

    def forward(self, *inputs: Tensor) -> Tensor:
        return convolve_to_planar(self.compute_features(prepare_inputs(self, *inputs)), self.head)

    def compute_features(self, inputs: Tensor, side_input: Tensor | None = None) -> Tensor:
        """Apply all layers but the head to the output of `prepare_inputs`. `side_input` is added after the first."""
        skips = [self.stem[1](self.stem[0](inputs, side_input))]
        for down in self.down:
            skips.append(down(skips[-1]))
        hidden = skips.pop()
        hidden = self.bottleneck(hidden, hidden)
        for projection, up in zip(self.channel_projections, self.up, strict=True):
            hidden = up(convolve_upsample_add(hidden, cast(nn.Conv2d, projection), skips.pop()))
        return hidden
