"""Affine models of global motion. The coefficients (B, 3, C) multiply 1, x and y."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vsrnvfi.ops.constants import cache_tensors
from vsrnvfi.ops.warp import compute_pixel_centres

_ITERATION_COUNT = 6
_MIN_RESIDUAL = 0.005
"""The lower bound of a residual, in pixels of the flow's grid."""


class AffineFit(NamedTuple):
    coefficients: Tensor
    residual_scale: Tensor
    """The geometric mean (B, 1, 1) of the distances between the vectors and the fit."""


@cache_tensors
def _build_basis(size: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return 1, x and y as (3, H W), measured from the frame's centre in units of its shorter dimension."""
    like = torch.empty((), dtype=dtype, device=device)
    axes = (compute_pixel_centres(extent, like) * (extent / min(size) / 2) for extent in size)
    y, x = torch.meshgrid(*axes, indexing="ij")
    return torch.stack([torch.ones_like(x), x, y]).flatten(1)


def evaluate_affine(coefficients: Tensor, size: Sequence[int]) -> Tensor:
    """Evaluate `coefficients` (..., 3, C) at each pixel of a grid of `size`. Returns (..., C, H, W)."""
    basis = _build_basis(tuple(size), coefficients.dtype, coefficients.device)
    return (coefficients.mT @ basis).unflatten(-1, tuple(size))


def fit_affine(tensor: Tensor, weights: Tensor) -> AffineFit:
    """Fit `tensor` (B, C, H, W) by iteratively reweighted least squares. Its first two channels decide the outliers."""
    basis = _build_basis(tuple(tensor.shape[-2:]), tensor.dtype, tensor.device).expand(len(tensor), -1, -1)
    values = tensor.flatten(2)
    weights = weights.flatten(2) + 1e-3
    weights = weights / weights.sum(2, keepdim=True)
    weighted_basis, columns, vectors = basis * weights, torch.cat([basis, values], 1).mT, values[:, :2]
    residuals = vectors - vectors @ weights.mT
    for _ in range(_ITERATION_COUNT):
        distance = torch.hypot(*residuals.split(1, 1)) + _MIN_RESIDUAL
        residual_scale = (distance.log() @ weights.mT).exp()
        moments = (weighted_basis * torch.hypot(distance, residual_scale) ** -4) @ columns
        coefficients = _solve_symmetric(moments[..., :3], moments[..., 3:])
        residuals = torch.baddbmm(vectors, coefficients[..., :2].mT, basis, alpha=-1)
    return AffineFit(coefficients, residual_scale)


def _solve_symmetric(matrix: Tensor, right_hand_side: Tensor) -> Tensor:
    """Solve symmetric 3 x 3 systems by cofactors, because `torch.linalg.solve` synchronises with a GPU."""
    cofactors = torch.linalg.cross(matrix.roll(-1, 1), matrix.roll(1, 1))
    return cofactors @ right_hand_side / (cofactors[:, :1] @ matrix[:, :1].mT).clamp(min=1e-35)
