"""Finds regions that repeat for a few frames while the rest of the picture moves, such as a character on twos."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from vsrnvfi.model.context import compute_contrast_gain
from vsrnvfi.ops.filters import apply_box_blur
from vsrnvfi.ops.splat import splat_sum
from vsrnvfi.ops.warp import compute_magnitude, resize_flow, warp_backward

_MIN_CHANGE = 0.04
"""The least difference that motion must cause, summed over luma and chroma."""
_MAX_HELD_RATIO = 0.15
"""The largest change of a held pixel, as a fraction of the change that its motion causes."""
_MAX_MATCH_RATIO = 0.5
_MIN_SPEED = 0.75
"""In working pixels for each step of the region."""
_SWEEP_STEP_COUNT = 4


class HeldRegion(NamedTuple):
    area: Tensor
    """The number (B) of working pixels that are certainly held."""
    mask: Tensor
    """Is at least 1 wherever the region passes before its next picture, and rises towards its centre (B, 1, h, w)."""


def find_held_region(flows: Sequence[Tensor], frames: Sequence[Tensor], scalars: Tensor) -> HeldRegion:
    """Find the pixels that move into a run of frames, stay still in it, and then move on in the same direction.

    Args:
        frames: Working-size frames: the one before the run, the run's padded with its last, and the one after it.
        flows: The bidirectional flows of the first pair of `frames` and of the last.
        scalars: (B, 2): the run's length, and 0 if the frame before it is missing or else 1.
    """
    length, has_before = scalars[:, :, None, None].chunk(2, 1)
    gain = compute_contrast_gain(frames[1]).sqrt()
    before, first, *repeats, after = (frame * gain for frame in frames)
    backward, forward = (resize_flow(flow, first.shape[-2:]) for flow in (flows[0].chunk(2)[1], flows[1].chunk(2)[0]))

    def compute_error(frame: Tensor, other: Tensor, flow: Tensor | None = None) -> Tensor:
        other = other if flow is None else warp_backward(other, flow)
        return apply_box_blur((frame - other).abs().sum(1, keepdim=True))

    held_error = reduce(torch.maximum, (compute_error(first, frame) for frame in repeats))
    min_change = (held_error / _MAX_HELD_RATIO).clamp(min=_MIN_CHANGE)

    def detect_motion(frame: Tensor, other: Tensor, flow: Tensor) -> Tensor:
        # The inside of a flat shape does not change, but the pixel that it comes from or goes to may.
        change = compute_error(frame, other)
        change = change.maximum(warp_backward(change, flow))
        is_matched = compute_error(frame, other, flow) < change * _MAX_MATCH_RATIO
        return (change > min_change) & is_matched & (compute_magnitude(flow) > _MIN_SPEED)

    cosine = (backward * forward).sum(1, keepdim=True) / (compute_magnitude(backward) * compute_magnitude(forward))
    moves_in = (detect_motion(first, before, backward) & (cosine < -0.3)) | (has_before == 0)
    is_held = moves_in & detect_motion(repeats[-1], after, forward)
    # Flat shapes and edges along the motion look held too, but steady motion explains them equally well.
    for flow in (forward, forward / length):
        steady_error = compute_error(first, repeats[0], flow).maximum(compute_error(repeats[0], first, -flow))
        is_held = is_held & (steady_error > min_change / 2)

    core = (apply_box_blur(is_held.to(first.dtype), 2) > 0.5).to(first.dtype) * is_held
    swept = reduce(
        torch.add, (splat_sum(core, forward * (step / _SWEEP_STEP_COUNT)) for step in range(_SWEEP_STEP_COUNT + 1))
    )
    density = _apply_tent_blur(swept.clamp(max=1))
    margin = _apply_tent_blur((density * 100).clamp(max=1))
    return HeldRegion(core.sum((1, 2, 3)), (margin * 4).clamp(max=1) + _apply_tent_blur(density) * 8)


def _apply_tent_blur(mask: Tensor) -> Tensor:
    return apply_box_blur(apply_box_blur(mask, 3), 3)
