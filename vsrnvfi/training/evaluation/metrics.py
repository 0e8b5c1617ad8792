"""The paper's metrics, on RGB images (3, H, W) with a nominal range of 1, neither rounded nor clamped."""

import torch
from torch import Tensor

_TAP_COUNT = 11
_SIGMA = 1.5


def compute_psnr(image: Tensor, target: Tensor) -> float:
    """Return the PSNR in dB, limited to 100 so that one exact frame cannot make a mean infinite."""
    return -10 * (image - target).double().square().mean().clamp(min=1e-10).log10().item()


def compute_ssim(image: Tensor, target: Tensor) -> float:
    """Return the SSIM of the published tables, which uses one 3-D Gaussian window over channels, height and width."""
    mean_a, mean_b = _apply_gaussian(image), _apply_gaussian(target)
    product, squares = mean_a * mean_b, mean_a.square() + mean_b.square()
    covariance = _apply_gaussian(image * target) - product
    variances = _apply_gaussian(image.square() + target.square()) - squares
    c1, c2 = 0.01**2, 0.03**2
    return ((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))).double().mean().item()


def _apply_gaussian(volume: Tensor) -> Tensor:
    radius = _TAP_COUNT // 2
    taps = torch.arange(-radius, radius + 1.0, dtype=torch.float64).square().div(-2 * _SIGMA**2).softmax(0).tolist()
    for axis, size in enumerate(volume.shape):
        padded = volume.index_select(
            axis, torch.arange(-radius, size + radius, device=volume.device).clamp(0, size - 1)
        )
        volume = torch.zeros_like(volume)
        for shift, tap in enumerate(taps):
            volume.add_(padded.narrow(axis, shift, size), alpha=tap)
    return volume
