"""Restores the grain that interpolation averages away, so that source frames do not flash.

Grain is what two aligned source frames do not share. Its power spectrum is measured on a grid of patches, and so is
the part of it that the new frame lacks. Noise with that missing spectrum is added, so the grain keeps its size and its
strength at any t. The noise is selected by the source's samples and by t, and needs no random state.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vsrnvfi.ops.bilinear import resize_bilinear
from vsrnvfi.ops.colour import convert_rgb_to_yuv, convert_yuv_to_rgb
from vsrnvfi.ops.constants import cache_tensors, get_constant
from vsrnvfi.ops.filters import apply_ramp
from vsrnvfi.ops.grain import add_grain

_PATCH_SIZE = 16
_MAX_PATCH_GRID = 10
_MAX_TILE_SIZE = 512
_NOISE_OFFSET_COUNT = 2**18

_FLOOR_QUANTILE = 0.2
"""The noise floor is this quantile of the patches' unshared power. Higher values come from imperfect alignment."""
_MIN_PATCH_VARIANCE = 0.05
"""In squared 8-bit code values. Patches with less, such as those of black bars, say nothing about the grain."""
# Each of these ramps from "no grain" to "grain", and all conditions must hold.
_SIGMA_RAMP = 1.2, 2.0
"""The standard deviation in 8-bit code values. Weaker noise is rounding or compression, and does not flash."""
_UNIFORMITY_RAMP = 0.35, 0.55
"""The fraction of patches near the noise floor. Grain is everywhere, but alignment errors vary widely."""
_INCOHERENCE_RAMP = 0.012, 0.025
"""The unshared fraction of the high-frequency power. A clean, fine texture has little, whatever its contrast."""
_FINENESS_RAMP = 1.6, 2.4
"""That fraction over the one at low frequencies. Grain is finer than the scene, but a dissolve changes all alike."""


class _Tables(NamedTuple):
    coordinates: Tensor
    """The centres (P) of a patch's pixels."""
    frequencies: Tensor
    """The angular frequencies (2, P, P), in x and y."""
    high_band: Tensor
    """Weights (P, P) that average over the frequencies above an eighth of the sampling rate."""
    noise: Tensor


@cache_tensors
def _build_tables(device: torch.device) -> _Tables:
    frequencies = torch.stack(torch.meshgrid(*[torch.fft.fftfreq(_PATCH_SIZE) * 2 * math.pi] * 2, indexing="xy"))
    high_band = (frequencies.norm(dim=0) > math.pi / 4).float()
    noise = torch.randn(_NOISE_OFFSET_COUNT + 3 * _MAX_TILE_SIZE**2, generator=torch.Generator().manual_seed(0))
    tables = torch.arange(_PATCH_SIZE) + 0.5, frequencies, high_band / high_band.sum(), noise
    return _Tables(*(table.to(device) for table in tables))


def restore_grain(
    groups: list[Tensor],
    first: Sequence[Tensor],
    second: Sequence[Tensor],
    flows: Tensor,
    t: Tensor,
    *,
    strength: float,
    peak: float,
    is_rgb: bool,
) -> list[Tensor]:
    """Return the new frames' `groups` of colour planes (B, C, H, W) with `strength` times the missing grain added.

    `first` and `second` are the source frames' groups, of any dtype, with a nominal range of `peak`. `flows`
    (B, 4, h, w) lead to them from the new frames, which are at times `t` (B).
    """
    if min(groups[-1].shape[-2:]) < _PATCH_SIZE:
        return groups
    grid_size = [min(extent // _PATCH_SIZE, _MAX_PATCH_GRID) for extent in groups[0].shape[-2:]]
    flows = resize_bilinear(flows, grid_size) / get_constant(tuple(flows.shape[:1:-1]) * 2, flows).view(4, 1, 1)
    samples = [_sample_patches(*planes, flows) for planes in zip(groups, first, second, strict=False)]
    patches, shifts = (torch.cat(parts, 2) for parts in zip(*samples, strict=True))
    if is_rgb:
        # Luma and chroma are treated separately, since the grain of the three colours is correlated.
        patches = convert_rgb_to_yuv(patches.flatten(-2)).view_as(patches)
    deficit, variance = _measure_grain(patches * (255 / peak), shifts, t)
    if deficit.is_cpu and not deficit.any():
        return groups

    tile_size = min(_MAX_TILE_SIZE, 1 << (max(groups[0].shape[-2:]) - 1).bit_length())
    tiles = _synthesise_tiles(deficit, _compute_seed(first[0], t, peak), tile_size) * (strength * peak / 255)
    variance = variance * (peak / 255) ** 2
    if is_rgb:
        tiles, variance = convert_yuv_to_rgb(tiles), variance[:, :1].expand_as(variance)
    channel_counts = [group.shape[1] for group in groups]
    first, second = ([group.float() for group in frame] for frame in (first, second))
    return list(
        map(add_grain, groups, first, second, tiles.split(channel_counts, 1), variance.split(channel_counts, 1))
    )


def _sample_patches(output: Tensor, first: Tensor, second: Tensor, flows: Tensor) -> tuple[Tensor, Tensor]:
    """Cut N patches from the three frames, following `flows` (B, 4, ·, ·), in frame sizes, by whole pixels.

    Returns the patches (3, B, C, N, P, P), and their remaining sub-pixel shifts (3, B, C, N, 2).
    """
    batch_size, channels, height, width = output.shape
    origins, offsets = _build_patch_grid((height, width), tuple(flows.shape[-2:]), output.device)
    flows = flows.flatten(2).unflatten(1, (2, 2)).transpose(0, 1) * get_constant(((width,), (height,)), flows)
    targets = origins + torch.cat([torch.zeros_like(flows[:1]), flows.nan_to_num()])
    limits = get_constant(((width - _PATCH_SIZE,), (height - _PATCH_SIZE,)), flows)
    corners = targets.round().clamp(min=0).minimum(limits)
    x, y = corners.long().unbind(2)
    indices = ((y * width + x)[..., None] + offsets).view(3, batch_size, 1, -1).expand(-1, -1, channels, -1)
    patches = torch.stack(list(map(_gather_samples, (output, first, second), indices)))
    shifts = (targets - corners).clamp(-1, 1)[:, :, None].expand(-1, -1, channels, -1, -1)
    return patches.unflatten(3, (-1, _PATCH_SIZE, _PATCH_SIZE)), shifts.mT


def _gather_samples(planes: Tensor, indices: Tensor) -> Tensor:
    """Return the fp32 samples of `planes` (B, C, H, W) at the flat `indices` (B, C, N). torch cannot gather uint16."""
    dtype = torch.int16 if planes.dtype == torch.uint16 else planes.dtype
    return planes.flatten(2).view(dtype).gather(2, indices).view(planes.dtype).float()


@cache_tensors
def _build_patch_grid(size: tuple[int, int], grid_size: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the patches' top left corners (2, N), in x and y, and the flat offsets (P²) of a patch's pixels."""
    rows, columns = (
        ((torch.arange(count) + 0.5) * (extent / count) - _PATCH_SIZE / 2).round()
        for extent, count in zip(size, grid_size, strict=True)
    )
    origins = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1)
    offsets = torch.arange(_PATCH_SIZE)[:, None] * size[1] + torch.arange(_PATCH_SIZE)
    return origins.to(device), offsets.flatten().to(device)


def _measure_grain(patches: Tensor, shifts: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """Return the missing power spectrum (B, C, P, P) and the source grain's variance (B, C, 1, 1)."""
    coordinates, frequencies, high_band, _ = _build_tables(patches.device)
    # A Hann window with a mean square of 1 follows the sub-pixel shifts, and so does the phase.
    x_window, y_window = ((coordinates - shifts[..., None]) * (math.pi / _PATCH_SIZE)).sin().square().unbind(-2)
    window = y_window[..., None] * (x_window[..., None, :] * (8 / 3))
    patches = patches - (patches * window).mean((-2, -1), keepdim=True) * 1.5
    spectra = torch.fft.fft2(patches * window, norm="ortho")
    phase = ((shifts[1] - shifts[2])[..., None, None] * frequencies).sum(-3)
    cross_spectrum = spectra[1] * spectra[2].conj()
    shared_power = torch.addcmul(cross_spectrum.real * phase.cos(), cross_spectrum.imag, phase.sin(), value=-1)
    powers = torch.cat([torch.view_as_real(spectra).square().sum(-1), shared_power[None]])

    # The geometric mean ignores a change of gain between the two frames.
    _, first_band, second_band, shared_band = (powers * high_band).sum((-2, -1))
    source_band = (first_band * second_band).sqrt()
    noise = (source_band - shared_band).clamp(min=1e-3).where(source_band > _MIN_PATCH_VARIANCE, 1e20)
    rank = ((noise < 1e20).sum(-1, keepdim=True) * _FLOOR_QUANTILE).long()
    floor = noise.sort().values.gather(-1, rank)
    weights = (1 - apply_ramp((noise / floor).log2().abs(), (0.8, 1.4))) * (noise < 1e20)
    uniformity = weights.mean(-1)[..., None, None]
    output_power, first_power, second_power, shared_power = (powers * weights[..., None, None]).mean(3) / (
        uniformity + 1e-6
    )

    source_power = (first_power * second_power).sqrt()
    grain_power = (source_power - shared_power).clamp(min=0)
    variance = grain_power.mean((2, 3), keepdim=True)
    incoherence = grain_power / (source_power + 1e-6)
    # Where texture dominates, the lost power is not grain's, and the loss of a linear blend is assumed instead.
    t = t.view(-1, 1, 1, 1)
    measured = (torch.lerp(first_power, second_power, t) - output_power).clamp(min=0).minimum(grain_power)
    deficit = torch.lerp(grain_power * (2 * t * (1 - t)), measured, apply_ramp(incoherence, (0.1, 0.4)))
    is_grain = apply_ramp(variance.sqrt(), _SIGMA_RAMP) * apply_ramp(uniformity, _UNIFORMITY_RAMP)
    high_incoherence, low_incoherence = (
        (grain_power * band).sum((2, 3), keepdim=True) / ((source_power * band).sum((2, 3), keepdim=True) + 1e-6)
        for band in (high_band, high_band == 0)
    )
    is_grain = is_grain * apply_ramp(high_incoherence, _INCOHERENCE_RAMP)
    is_grain = is_grain * apply_ramp(high_incoherence / low_incoherence.clamp(1e-6, 0.2), _FINENESS_RAMP)
    return deficit * is_grain, variance


def _compute_seed(first: Tensor, t: Tensor, peak: float) -> Tensor:
    """Hash `t` and a few samples of `first` (B, C, H, W) to an offset (B) in the noise table, in exact arithmetic."""
    samples = first[:, 0, :: first.shape[2] // 8, :: first.shape[3] // 8].float().flatten(1)
    scale = 2.0 ** (16 - math.ceil(math.log2(peak)))
    return ((samples * scale).long().sum(1) // 256 * 40_503 + (t * 2**12).long() * 9_973) % _NOISE_OFFSET_COUNT


def _synthesise_tiles(power: Tensor, seed: Tensor, size: int) -> Tensor:
    """Return periodic noise (B, C, `size`, `size`) with the power spectrum `power` (B, C, P, P)."""
    channels = power.shape[1]
    white = _build_tables(power.device).noise.unfold(0, channels * size**2, 1)[seed].view(-1, channels, size, size)
    kernel = torch.fft.fftshift(torch.fft.ifft2(power.sqrt()).real, (-2, -1))
    return torch.fft.irfft2(torch.fft.rfft2(white) * torch.fft.rfft2(kernel, (size, size)), (size, size))
