"""The fixed, invertible transform between RGB and the model's luma and chroma planes."""

import torch
from torch import Tensor

_RED_WEIGHT, _BLUE_WEIGHT = 0.299, 0.114


def convert_rgb_to_luma(rgb: Tensor) -> Tensor:
    """Convert (..., 3, H, W) to (..., 1, H, W)."""
    red, green, blue = rgb.split(1, -3)
    return green.lerp(red, _RED_WEIGHT / (1 - _BLUE_WEIGHT)).lerp(blue, _BLUE_WEIGHT)


def convert_rgb_to_yuv(rgb: Tensor) -> Tensor:
    """Convert (..., 3, H, W), with chroma centred on zero. The transform is linear, so it suits differences too."""
    (red, _, blue), luma = rgb.split(1, -3), convert_rgb_to_luma(rgb)
    return torch.cat([luma, (blue - luma) / (2 - 2 * _BLUE_WEIGHT), (red - luma) / (2 - 2 * _RED_WEIGHT)], -3)


def convert_yuv_to_rgb(yuv: Tensor) -> Tensor:
    """Invert `convert_rgb_to_yuv`."""
    luma, u, v = yuv.unbind(-3)
    red, blue = v * (2 - 2 * _RED_WEIGHT), u * (2 - 2 * _BLUE_WEIGHT)
    green = (_RED_WEIGHT * red + _BLUE_WEIGHT * blue) / (_RED_WEIGHT + _BLUE_WEIGHT - 1)
    return torch.stack([luma + red, luma + green, luma + blue], -3)
