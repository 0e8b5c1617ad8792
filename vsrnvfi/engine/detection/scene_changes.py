"""Tells a scene change from fast motion and from a change of light, by how well two frames match along their flow."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vsrnvfi.ops.filters import apply_box_blur, normalise_contrast
from vsrnvfi.ops.warp import (
    compute_forward_backward_error,
    compute_magnitude,
    compute_valid_mask,
    resize_flow,
    resize_tensor,
    warp_backward,
)

_MIN_MATCH_RATIO = 0.05
"""Unrelated frames have a lower match ratio than this, and all but the most violent motion has a higher one."""
_MIN_ISOLATED_MATCH_RATIO = 0.25
"""The threshold for a pair that has no neighbouring pairs to be compared with."""
MAX_SCENE_CHANGE_MATCH_RATIO = 0.62

_THUMBNAIL_EXTENT = 128
_COLOUR_WEIGHT = 0.015
"""The mean colour difference counts as much as detail over this fraction of the frame."""
_COLOUR_TOLERANCE = 0.03


def is_scene_change(match_ratio: float, neighbour_ratios: Sequence[float]) -> bool:
    """Classify a pair by its match ratio, and by those of the neighbouring pairs that are not duplicates.

    Two shots of one room, or two under one logo, match in part. They are told from fast motion by how much better
    the frames before and after them match.
    """
    if not _MIN_MATCH_RATIO <= match_ratio < MAX_SCENE_CHANGE_MATCH_RATIO:
        return match_ratio < _MIN_MATCH_RATIO
    if not neighbour_ratios:
        return match_ratio < _MIN_ISOLATED_MATCH_RATIO
    return all(match_ratio < ratio / 4 or 1 - match_ratio > 2.5 * (1 - ratio) + 0.15 for ratio in neighbour_ratios)


def build_thumbnail(frame: Tensor, contrast_gain: Tensor) -> Tensor:
    """Return (B, 6, ·, ·): a thumbnail, in which grain is averaged out, and then its contrast-normalised detail."""
    height, width = frame.shape[-2:]
    ratio = min(1.0, _THUMBNAIL_EXTENT / max(height, width))
    thumbnail = resize_tensor(frame, (max(2, round(height * ratio)), max(2, round(width * ratio))))
    return torch.cat([thumbnail, normalise_contrast(thumbnail * contrast_gain)], 1)


def compute_match_ratio(thumbnails: Tensor, flow: Tensor) -> Tensor:
    """Return the fraction (B) of each frame's detail that is found in the other, from bidirectional batches.

    A flow network finds some match for every pixel of any two frames, but across a scene change the forward and the
    backward flow are inconsistent. Frames with almost no detail match if their colours do.
    """
    colours, detail = thumbnails.chunk(2, 1)
    flow = resize_flow(flow, detail.shape[-2:])
    warped = warp_backward(detail, flow, swap_source=True)
    products = [(a * b).sum(1, keepdim=True) for a, b in ((detail, warped), (detail, detail), (warped, warped))]
    covariance, variance, warped_variance = apply_box_blur(torch.cat(products, 1), 2).split(1, 1)
    similarity = (covariance * (variance * warped_variance + 1e-4).rsqrt() - 0.7).mul(5).clamp(0, 1)
    consistency = (1.5 - compute_magnitude(compute_forward_backward_error(flow))).clamp(0, 1)
    valid_mask, detail_mask = compute_valid_mask(flow), (variance * 4 - 0.2).clamp(0, 1)
    weight = detail_mask * (0.3 + 0.7 * valid_mask)  # Pixels that leave the frame are weak evidence either way.
    matched, total = (
        tensor.unflatten(0, (2, -1)).mean((0, 2, 3, 4))
        for tensor in (detail_mask * valid_mask * similarity * consistency, weight)
    )
    colour_difference = torch.sub(*colours.chunk(2)).abs().amax(1).mean((1, 2))
    colour_match = (2 - colour_difference / _COLOUR_TOLERANCE).clamp(0, 1)
    return (matched + _COLOUR_WEIGHT * colour_match) / (total + _COLOUR_WEIGHT)
