"""Warps the source frames backward at their full size, which gives the candidates for each pixel of a new frame."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.bilinear import resize_bilinear
from vsrnvfi.ops.constants import get_constant
from vsrnvfi.ops.kernels import can_use_inference_kernel, launch_kernel
from vsrnvfi.ops.strips import ROW_ALIGNMENT, map_strips
from vsrnvfi.ops.warp import compute_pixel_centres


class WarpParameters(NamedTuple):
    """Defines B predictions at the working size: `weights` · (the source frames warped along `flows`) + `base`."""

    flows: Tensor
    """The flows (B, 4, h, w) from the new frame to source frame 0, then to source frame 1."""
    weights: Tensor
    """The weights (B, 2, h, w) of the two source frames."""
    base: Tensor
    """The low-resolution term (B, C, h, w)."""


class Candidates(NamedTuple):
    """Planes (B, C, H, W). The fourth candidate is the unwarped blend of `first` and `second`."""

    prediction: Tensor
    warped_first: Tensor
    warped_second: Tensor
    first: Tensor
    second: Tensor


def render_candidates(first: Tensor, second: Tensor, parameters: WarpParameters) -> Candidates:
    """Render from source planes (B, C, H, W) of any size. They are sampled bicubically, and `parameters` bilinearly."""
    _, channels, height, width = first.shape
    if can_use_inference_kernel(first, second, *parameters):
        output = first.new_empty(len(first), 3 * channels, height, width)
        launch_kernel("render_candidates", output, first, second, *parameters, channels)
        prediction, warped_first, warped_second = output.chunk(3, 1)
        return Candidates(prediction, warped_first, warped_second, first, second)
    working_height, working_width = parameters.flows.shape[-2:]
    pixel_size = get_constant((2 / working_width, 2 / working_height) * 2, first).view(4, 1, 1)
    coarse = torch.cat([parameters.flows * pixel_size, parameters.weights, parameters.base], 1)
    # The columns are resampled here, and the rows in each strip.
    coarse = resize_bilinear(coarse, (working_height, width))
    coarse[:, 0:4:2] += compute_pixel_centres(width, coarse)
    row_centres = compute_pixel_centres(height, coarse)[:, None]
    coarse_rows = ((row_centres[:, 0] + 1) * (working_height / 2) - 0.5).clamp(0, working_height - 1)
    upper_rows, lower_rows, fractions = coarse_rows.floor().long(), coarse_rows.ceil().long(), coarse_rows.frac()

    def render_strip(rows: slice) -> tuple[Tensor, Tensor, Tensor]:
        upper, lower = coarse.index_select(2, upper_rows[rows]), coarse.index_select(2, lower_rows[rows])
        fine = upper.lerp(lower, fractions[rows, None])
        fine[:, 1:4:2] += row_centres[rows]
        *grids, first_weight, second_weight, base = fine.split([2, 2, 1, 1, channels], 1)
        warped_first, warped_second = map(_sample_bicubic, (first, second), (grid.movedim(1, 3) for grid in grids))
        return (
            base.addcmul(warped_first, first_weight).addcmul_(warped_second, second_weight),
            warped_first,
            warped_second,
        )

    prediction, warped_first, warped_second = map_strips(render_strip, first)
    return Candidates(prediction, warped_first, warped_second, first, second)


def _sample_bicubic(source: Tensor, grid: Tensor) -> Tensor:
    """Sample `source` (B, C, H, W) at `grid` (B, h, W, 2)."""
    batch_size, height, width, _ = grid.shape
    if batch_size > 1 or height % ROW_ALIGNMENT:
        return F.grid_sample(source, grid, "bicubic", "border", align_corners=False)
    # A CPU gives each sample of a batch to one thread, so the rows of a single frame are split into a batch.
    parts = _sample_bicubic(source.expand(ROW_ALIGNMENT, -1, -1, -1), grid.reshape(ROW_ALIGNMENT, -1, width, 2))
    return parts.transpose(0, 1).reshape(1, -1, height, width)
