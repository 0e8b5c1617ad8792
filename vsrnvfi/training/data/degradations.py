"""Photometric augmentation on the training device, for frames (B, T, 3, P, P) whose first four are the inputs.

Noise, grain and compression are applied to the inputs only. On the target they would make the sharpness loss train the
networks to generate artefacts.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.filters import apply_high_pass
from vsrnvfi.training.data.random_table import RandomTable

_NOISE_LENGTH = 2**22
_MAX_GRAIN_SIGMA = 8 / 255
_BLOCK_SIZE = 8


def apply_colour_jitter(frames: Tensor, randoms: RandomTable, is_strong: bool) -> Tensor:
    """Jitter contrast, brightness, saturation and hue. `is_strong` allows any hue, so no colour matrix is learned."""
    luma, u, v = frames.split(1, 2)
    contrast = randoms.sample_log_uniform(0.7, 1.6) if is_strong else randoms.sample_log_uniform(0.8, 1.25)
    if is_strong:
        contrast = contrast * (1 - randoms.sample_bernoulli(0.02))  # Colour has to move over flat luma too.
    luma = (luma - 0.5) * contrast + randoms.sample_uniform(0.4, 0.6)
    hue = randoms.sample_uniform(-1, 1) * (math.pi if is_strong else 0.3)
    saturation = randoms.sample_log_uniform(0.6, 1.4)
    if is_strong:
        saturation = saturation * (1 - randoms.sample_bernoulli(0.06))
    cos, sin = hue.cos() * saturation, hue.sin() * saturation
    return torch.cat([luma, u * cos - v * sin, u * sin + v * cos], 2)


def apply_camera_degradations(frames: Tensor, times: Tensor, randoms: RandomTable, seeds: Tensor) -> Tensor:
    """Apply a fade or a flash, which is linear in `times` (B, T); sharpening; and sensor noise."""
    ramp = (times.clamp(0, 1) - 0.5)[..., None, None, None] * randoms.sample_bernoulli(0.08)
    frames = frames * (1 + ramp * randoms.sample_signed(0.8))
    frames[:, :, :1] += ramp * randoms.sample_signed(0.25)
    sharpening = randoms.sample_bernoulli(0.4) * randoms.sample_uniform(0, 1.2)
    frames[:, :, 0] += apply_high_pass(frames[:, :, 0]) * sharpening[:, 0]
    luma = frames[:, :4, :1]
    luma.addcmul_(_read_noise(luma, seeds), randoms.sample_uniform() ** 4 * 0.015)
    return frames


def add_film_grain(frames: Tensor, randoms: RandomTable, seeds: Tensor, probability: float) -> None:
    """Add fine or coarse grain in place, with `probability` for each sample. It is independent in each frame."""
    sigma = randoms.sample_bernoulli(probability) * randoms.sample_uniform(1 / 255, _MAX_GRAIN_SIGMA)
    coarseness = randoms.sample_uniform(-0.5, 0.8).clamp(min=0)
    chroma_sigma = sigma * randoms.sample_uniform(-0.5, 0.5).clamp(min=0)
    luma = frames[:, :4, :1]
    # The sensor noise uses the low bits of the seeds.
    fine = _read_noise(luma, seeds // _NOISE_LENGTH)
    coarse = F.avg_pool2d(fine[:, :, 0], 3, 1, 1, divisor_override=3)[:, :, None]
    # Both have unit variance, and their covariance is 1 / 3.
    grain = fine.lerp(coarse, coarseness) * (1 - 4 / 3 * coarseness * (1 - coarseness)).rsqrt()
    luma.addcmul_(grain, sigma)
    frames[:, :4, 1:].addcmul_(torch.cat([coarse.flip(-1), coarse.flip(-2)], 2), chroma_sigma)


def add_compression_artefacts(frames: Tensor, randoms: RandomTable, is_compressed: Tensor) -> None:
    """Quantise the 8 x 8 DCT blocks in place where `is_compressed` (B,) is set, with another step in each frame."""
    size = frames.shape[-1] // _BLOCK_SIZE * _BLOCK_SIZE
    inputs = frames[:, :4, :, :size, :size]
    frame_gains = torch.cat([randoms.sample_log_uniform(0.6, 1.6) for _ in range(inputs.shape[1])], 1)
    basis, relative_steps = _get_dct_tables(frames.device)
    steps = randoms.sample_log_uniform(2 / 255, 12 / 255) * frame_gains * relative_steps

    blocks = inputs.unflatten(4, (-1, _BLOCK_SIZE)).unflatten(3, (-1, _BLOCK_SIZE)).transpose(4, 5)
    coefficients = (blocks.reshape(*inputs.shape[:3], -1, _BLOCK_SIZE**2) @ basis.T).div_(steps)
    # Adding only the quantisation error leaves the other samples bit-exact.
    error = coefficients.round().sub_(coefficients).mul_(steps * is_compressed.view(-1, 1, 1, 1, 1))
    blocks += (error @ basis).view(blocks.shape)


def _read_noise(like: Tensor, seeds: Tensor) -> Tensor:
    """Return unit Gaussian noise with the shape of `like` (B, ...), as a function of `seeds` (B,)."""
    indices = (seeds[:, None] + torch.arange(like[0].numel(), device=seeds.device)) % _NOISE_LENGTH
    return _get_noise_table(like.device)[indices].view(like.shape)


@cache
def _get_noise_table(device: torch.device) -> Tensor:
    """Return Gaussian noise that each sample reads at its own offset, since a CUDA graph cannot seed a generator."""
    return torch.randn(_NOISE_LENGTH, generator=torch.Generator().manual_seed(0)).to(device)


@cache
def _get_dct_tables(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the orthonormal 2-D DCT matrix (64, 64), and quantisation steps (64,) that grow with the frequency."""
    indices = torch.arange(float(_BLOCK_SIZE))
    basis = F.normalize((indices[:, None] * (indices + 0.5) * (math.pi / _BLOCK_SIZE)).cos(), dim=1)
    return torch.kron(basis, basis).to(device), (1 + 0.35 * (indices[:, None] + indices)).flatten().to(device)
