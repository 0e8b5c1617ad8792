"""Splits full-size work into strips of rows, which keeps its temporaries in a CPU's cache."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_STRIP_AREA = 2**16
ROW_ALIGNMENT = 8
"""The height of every strip but the last is a multiple of this."""


def map_strips(function: Callable[[slice], Sequence[Tensor]], like: Tensor) -> Sequence[Tensor]:
    """Call `function` with slices of the rows of `like` (..., H, W), and concatenate its outputs (B, C, rows, W).

    A GPU takes all rows at once.
    """
    height, width = like.shape[-2:]
    step = max(1, _STRIP_AREA // width // ROW_ALIGNMENT) * ROW_ALIGNMENT
    if not like.is_cpu or height <= step:
        return function(slice(0, height))
    outputs: list[Tensor] = []
    for rows in (slice(top, min(top + step, height)) for top in range(0, height, step)):
        strips = function(rows)
        outputs = outputs or [_allocate_like(strip, height) for strip in strips]
        for output, strip in zip(outputs, strips, strict=True):
            output[:, :, rows] = strip
    return outputs


def _allocate_like(strip: Tensor, height: int) -> Tensor:
    layout = torch.channels_last if strip.stride(1) == 1 else torch.contiguous_format
    return torch.empty((*strip.shape[:2], height, strip.shape[3]), dtype=strip.dtype, memory_format=layout)
