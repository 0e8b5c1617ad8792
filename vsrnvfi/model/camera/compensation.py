"""Removes camera shake from the flows before the trajectory fit, and returns its trajectory to be added afterwards.

That trajectory is estimated from six frames and all pixels, so it is far more reliable than one pixel's parabola.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vsrnvfi.model.camera.rolling_shutter import SAMPLE_TIMES, estimate_camera_motion
from vsrnvfi.model.layers import disable_autocast
from vsrnvfi.ops.affine import evaluate_affine, fit_affine
from vsrnvfi.ops.constants import get_constant
from vsrnvfi.ops.trajectory import Trajectory, TrajectoryFlows
from vsrnvfi.ops.warp import compute_magnitude, compute_valid_mask, resize_tensor, warp_backward

_MAX_GAP_DEVIATION = 0.15
"""The shutter model assumes a constant frame rate, so it ignores a gap that differs by more than this fraction."""
_NOISE_RATIO = 0.25
"""The affine fit's error, as a fraction of one vector's. Neighbouring errors are correlated, so it is not small."""
_MIN_NOISE = 0.005
_MAX_RIGID_NOISE = 0.18
"""In pixels of the flow's grid. With more noise than this, the dominant motion is not rigid."""
_CUBIC_WEIGHTS = tuple((-t * (1 - t) * (2 - t) / 6, -t * (1 - t) * (1 + t) / 6) for t in SAMPLE_TIMES)
"""The offset from a straight line, at `SAMPLE_TIMES`, of the cubic with a second difference of 1 at either end."""
_POLYNOMIAL_FIT = (16, -12, 16 / 3), (-208 / 3, 76, -112 / 3), (96, -128, 224 / 3), (-128 / 3, 64, -128 / 3)
"""Maps values at `SAMPLE_TIMES`, with 0 at both ends, to the coefficients of τ to τ⁴."""


class OuterFlows(NamedTuple):
    """The flows (2B, 2, ·, ·) that start at the frames -1 and 2."""

    to_inner: Tensor
    """The flows -1→0 and 2→1."""
    to_outermost: Tensor
    """The flows -1→-2 and 2→3."""
    outermost_gaps: Tensor
    """The times (2B, 1, 1, 1) that `to_outermost` spans, in intervals, or 0 for a missing frame."""


class StabilisedFlows(NamedTuple):
    flows: TrajectoryFlows
    """The flows as a camera without shake would have recorded them."""
    camera_trajectory: Trajectory
    """What the shake adds to each pixel's trajectory."""


def compensate_camera_motion(flows: TrajectoryFlows, outer_flows: OuterFlows, has_outer: Tensor) -> StabilisedFlows:
    """Split the shake from `flows`. `has_outer` (2B, 1, 1, 1) says whether the frames -1 and 2 exist."""
    with torch.no_grad(), disable_autocast(has_outer):
        acceleration, coefficients = _estimate_shake(flows, outer_flows, has_outer)
        next_acceleration = warp_backward(acceleration, flows.to_next, swap_source=True)
        # A pixel that is static while the frame shakes is attached to the camera, or is an overlay.
        steps = flows.to_next, flows.to_previous, flows.to_second_next - flows.to_next
        path_length = sum(map(compute_magnitude, steps))
        shake_magnitude = compute_magnitude(acceleration) + compute_magnitude(next_acceleration)
        weight = (3 * path_length / shake_magnitude - 0.5).clamp(0, 1)
    i, j = flows.previous_time, flows.second_next_time
    stabilised = flows._replace(
        to_previous=flows.to_previous - acceleration * weight * (i * (i - 1) / 2),
        to_second_next=flows.to_second_next - next_acceleration * weight * (j * (j - 1) / 2),
    )
    return StabilisedFlows(stabilised, Trajectory((coefficients * weight[:, None]).unbind(1)))


def _estimate_shake(flows: TrajectoryFlows, outer_flows: OuterFlows, has_outer: Tensor) -> tuple[Tensor, Tensor]:
    """Return the camera's second difference (2B, 2, ·, ·), and its trajectory's coefficients (2B, 4, 2, ·, ·)."""
    size, gaps = flows.to_next.shape[-2:], -flows.previous_time
    # Batches of 4B hold the frames 0, 1, -1 and 2. Each has one flow towards the interval's centre and one away.
    inward = torch.cat([flows.to_next, outer_flows.to_inner])
    outward = torch.cat([flows.to_previous, outer_flows.to_outermost])
    inward_gaps = torch.cat([torch.ones_like(gaps), gaps])
    outward_gaps = torch.cat([gaps * has_outer, outer_flows.outermost_gaps])
    is_known = (outward_gaps - 1).abs() < _MAX_GAP_DEVIATION
    outward_gaps = outward_gaps.where(is_known, 1)
    acceleration = (inward / inward_gaps + outward / outward_gaps) * (2 / (inward_gaps + outward_gaps))
    valid_mask = compute_valid_mask(inward) * compute_valid_mask(outward)
    samples = torch.cat([acceleration * is_known, inward * is_known, valid_mask], 1)
    samples = resize_tensor(samples, [-(-extent // 2) for extent in size])  # Every second vector is enough.
    fit, residual_scale = fit_affine(samples[:, :4], samples[:, 4:])
    acceleration, coefficients = _fit_camera_trajectory(fit, residual_scale, is_known.to(fit.dtype), size[0] > size[1])
    return evaluate_affine(acceleration, size), evaluate_affine(coefficients, size)


def _fit_camera_trajectory(
    fit: Tensor, residual_scale: Tensor, is_known: Tensor, is_portrait: bool
) -> tuple[Tensor, Tensor]:
    """Return the second difference (2B, 3, 2) and the trajectory's coefficients (2B, 4, 3, 2), as affine models."""
    fit, residual_scale, is_known = map(_sort_by_time, (fit, residual_scale.flatten(), is_known.flatten()))
    variance = (residual_scale.square() * is_known).sum(1, keepdim=True) / is_known.sum(1, keepdim=True).clamp(min=1)
    noise = variance.sqrt() * _NOISE_RATIO + _MIN_NOISE
    rigidity = 1 / (1 + (noise / _MAX_RIGID_NOISE) ** 4)
    # A sensor is read along its shorter dimension. Rotation and zoom shear both axes equally, and cancel here.
    scan_axis, line_axis = (1, 2) if is_portrait else (2, 1)
    shift, scan_shear, line_shear = (fit[:, :, axis].unflatten(-1, (2, 2)) for axis in (0, scan_axis, line_axis))
    shear = scan_shear + line_shear.flip(-1) * get_constant((-1, 1) if is_portrait else (1, -1), fit)
    accelerations, velocities = torch.stack([shift, shear], 3).unbind(2)
    path_residual, confidence = estimate_camera_motion(accelerations, velocities, noise, is_known)

    weight = (is_known[:, 1:2] * is_known[:, 2:3] * rigidity)[..., None, None]
    accelerations = fit[:, 1:3, :, :2] * (confidence[..., None, None] * weight)
    path = (get_constant(_CUBIC_WEIGHTS, fit) @ accelerations.flatten(2)).unflatten(2, (3, 2))
    path[:, :, : scan_axis + 1 : scan_axis] += path_residual * weight
    coefficients = get_constant(_POLYNOMIAL_FIT, fit) @ torch.cat([path, path.flip(1)]).flatten(2)
    return accelerations.transpose(0, 1).flatten(0, 1), coefficients.unflatten(2, (3, 2))


def _sort_by_time(tensor: Tensor) -> Tensor:
    """Rearrange (4B, ...) for the frames 0, 1, -1 and 2 as (B, 4, ...) in time order."""
    first, second, before, after = tensor.chunk(4)
    return torch.stack([before, first, second, after], 1)
