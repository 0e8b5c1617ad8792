"""Finds exact letterbox and pillarbox bars.

The fusion network sees only a neighbourhood, so it misplaces the edge of a bar where the picture beside it is as dark.
"""

import torch
from torch import Tensor

_SAMPLE_STRIDE = 4
_MIN_EDGE_FRACTION = 0.5
"""A bar ends in a straight edge: this fraction of the next row differs from it. A flat background ends at an object."""


def compute_picture_mask(first: Tensor, second: Tensor) -> Tensor:
    """Return a mask (B, 1, H, W) that is 0 in the bars that two luma planes (B, 1, H, W) share, and elsewhere 1."""
    return _find_picture_rows(first, second) * _find_picture_rows(first.mT, second.mT).mT


def _find_picture_rows(first: Tensor, second: Tensor) -> Tensor:
    """Return a mask (B, 1, H, 1). The rows of a bar all have the value of the frame's corner on that side."""
    samples = torch.cat([first[..., ::_SAMPLE_STRIDE], second[..., ::_SAMPLE_STRIDE]], 3)
    top, bottom = ((samples != samples.narrow(2, row, 1)[..., :1]).float().mean(3, keepdim=True) for row in (0, -1))
    return _mask_leading_bar(top) * _mask_leading_bar(bottom.flip(2)).flip(2)


def _mask_leading_bar(mismatch: Tensor) -> Tensor:
    """`mismatch` (B, 1, H, 1) is the fraction of each row that differs from the bar's value."""
    total = mismatch.cumsum(2)
    edge_fraction = (mismatch * (total == mismatch)).amax(2, keepdim=True)
    return ((total > 0) | (edge_fraction < _MIN_EDGE_FRACTION)).float()
