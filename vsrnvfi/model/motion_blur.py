"""Motion blur: integrates one synthesised frame along its pixels' trajectories, over a part of an exposure.

A few taps are splatted forward, so that an object spreads beyond its outline and in the model's depth order. Passes
of successively shorter line filters then fill the gaps between the taps.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from vsrnvfi.model.synthesis import Synthesis, blend_directions, move_channels_to_batch
from vsrnvfi.ops.filters import apply_box_blur
from vsrnvfi.ops.splat import splat_softmax
from vsrnvfi.ops.warp import compute_magnitude, resize_flow, resize_tensor, warp_backward

_SPLAT_TAP_COUNT = 6
_LINE_TAP_COUNT = 3
"""A line filter takes a pixel and one sample on each side."""
_MAX_SMOOTH_LENGTH = 1 / 12
"""A streak of up to this fraction of the frame's size has at least one tap per pixel."""
_MIN_LENGTH = 0.25
"""Shorter streaks, in pixels, are noise in the flows."""
_STATIC_CHANGE = 2 / 255, 5 / 255
"""The change of a pixel, as a fraction of the peak, up to which it is static and from which it is not."""
_CROSSING_CONTRAST = 8 / 255, 24 / 255
_CROSSING_IMPORTANCE = 8.0


class BlurGuide(NamedTuple):
    """What tells static pixels from moving ones."""

    sources: Sequence[Sequence[Tensor]]
    """The groups of planes of the frames -1 to 2."""
    peak: float
    """The nominal range of the samples."""
    static_mask: Tensor | None = None
    """Pixels (B, 1, H, W) that are 1 are neither blurred nor spread."""
    has_alpha: bool = False
    """Whether the last group is alpha, which then weights the others."""


def _apply_soft_threshold(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp_(0, 1)


def _compute_max_difference(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    """Return the largest absolute difference (B, 1, H, W) over all planes of two frames."""
    differences = [(a.float() - b.float()).abs_().amax(1, keepdim=True) for a, b in zip(first, second, strict=True)]
    return reduce(torch.maximum, (resize_tensor(item, differences[0].shape[-2:]) for item in differences))


def _compute_local_trajectory(flows: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """Return the coefficients of τ and τ² of the parabola through a pixel at τ = 0 and its two source positions."""
    to_first, to_second = flows.chunk(2, 1)
    acceleration = torch.lerp(to_first, to_second, t) / (t * (1 - t)).clamp(min=0.02)
    return to_second - to_first + acceleration * (2 * t - 1), acceleration


def _splat_taps(
    synthesis: Synthesis, crossing_mask: Tensor, t: Tensor, sweep: Tensor
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Return each tap's backward flow, the fastest velocity that passes each pixel, and the swept `crossing_mask`."""
    flows, (start, end) = synthesis.warp_parameters.flows, sweep.chunk(2, 1)
    velocity, acceleration = _compute_local_trajectory(flows, t)
    importance = warp_backward(synthesis.motion.importance, move_channels_to_batch(flows))
    importance = blend_directions(importance, synthesis.blend) + crossing_mask * _CROSSING_IMPORTANCE
    tap_flows, fastest_velocity, swept_mask = [], torch.zeros_like(velocity), crossing_mask
    for tap in range(_SPLAT_TAP_COUNT):
        offset = torch.lerp(start, end, (tap + 0.5) / _SPLAT_TAP_COUNT)
        displacement = (velocity + acceleration * offset) * offset
        values = torch.cat([-displacement, velocity + acceleration * (2 * offset), crossing_mask], 1)
        splatted, coverage = splat_softmax(values, displacement, importance)
        # Where an object has left a hole, its own flow leads to the background behind it.
        flow, tap_velocity, mask = torch.lerp(values, splatted, (coverage * 4).clamp(max=1)).split([2, 2, 1], 1)
        is_faster = compute_magnitude(tap_velocity) > compute_magnitude(fastest_velocity)
        fastest_velocity, swept_mask = tap_velocity.where(is_faster, fastest_velocity), swept_mask.maximum(mask)
        tap_flows.append(flow)
    return tap_flows, fastest_velocity, swept_mask


def _integrate_planes(planes: Tensor, tap_flows: Sequence[Tensor], streak: Tensor, pass_count: int) -> Tensor:
    """Average `planes` over `tap_flows`, and then over the gaps between taps on a line of the length of `streak`."""
    size = planes.shape[-2:]
    planes = reduce(Tensor.add_, (warp_backward(planes, resize_flow(flow, size)) for flow in tap_flows))
    step = resize_flow(streak, size) / len(tap_flows)
    for _ in range(pass_count):
        step = step / _LINE_TAP_COUNT
        planes = warp_backward(planes, step).add_(warp_backward(planes, -step)).add_(planes)
    return planes / (len(tap_flows) * _LINE_TAP_COUNT**pass_count)


def apply_motion_blur(
    groups: Sequence[Tensor], synthesis: Synthesis, guide: BlurGuide, t: Tensor, sweep: Tensor
) -> list[Tensor]:
    """Return the mean of the frames from `t` + `sweep`[:, 0] to `t` + `sweep`[:, 1], in intervals.

    `groups` are the fp32 planes (B, C, ·, ·) that were rendered from `synthesis` at the times `t` (B).
    """
    t, sweep, size = t.view(-1, 1, 1, 1), sweep[:, :, None, None], groups[0].shape[-2:]
    before, first, second, after = guide.sources
    changes = map(_compute_max_difference, (before, first, second), (first, second, after))
    is_unchanged = 1 - _apply_soft_threshold(reduce(torch.maximum, changes) / guide.peak, *_STATIC_CHANGE)
    # One or two unchanged pixels amid motion are a coincidence, and would show as specks.
    is_unchanged = is_unchanged * _apply_soft_threshold(apply_box_blur(is_unchanged), 2 / 9, 0.33)
    # A small, fast object crosses pixels that are unchanged in all source frames. Other such pixels are static.
    is_crossed = _apply_soft_threshold(_compute_max_difference(groups, first) / guide.peak, *_CROSSING_CONTRAST)
    crossed_fraction = apply_box_blur(resize_tensor(is_crossed * is_unchanged, synthesis.blend.shape[-2:]))
    crossing_mask = _apply_soft_threshold(crossed_fraction, 0.15, 0.4)
    tap_flows, velocity, swept_mask = _splat_taps(synthesis, crossing_mask, t, sweep)
    is_static = is_unchanged * (1 - resize_tensor((apply_box_blur(swept_mask, 3) * 8).clamp(max=1), size))
    if guide.static_mask is not None:
        is_static = is_static.maximum(guide.static_mask)

    streak = velocity * sweep.diff(dim=1)
    reach = compute_magnitude(velocity) * sweep.abs().amax(1, keepdim=True) * (2 * size[1] / velocity.shape[-1])
    blur_weight = (1 - is_static) * resize_tensor(_apply_soft_threshold(reach, _MIN_LENGTH, 2 * _MIN_LENGTH), size)
    pass_count = max(1, math.ceil(math.log(max(size) * _MAX_SMOOTH_LENGTH / _SPLAT_TAP_COUNT, _LINE_TAP_COUNT)))
    blurred_groups = []
    for group in groups:
        # Static pixels are left out of the mean, so that a subtitle or a bar casts no streak.
        weight = resize_tensor(1 - is_static, group.shape[-2:])
        if guide.has_alpha and group is not groups[-1]:
            weight = weight * resize_tensor(groups[-1] / guide.peak, group.shape[-2:])
        sums = _integrate_planes(torch.cat([group * weight, weight], 1), tap_flows, streak, pass_count)
        blurred = torch.add(sums[:, :-1], group, alpha=1e-4) / (sums[:, -1:] + 1e-4)
        blurred_groups.append(torch.lerp(group, blurred, resize_tensor(blur_weight, group.shape[-2:])))
    return blurred_groups
