"""Detects duplicate frames, and the runs of them that `dedup` interpolates between."""

from collections.abc import Container

from torch import Tensor

from vsrnvfi.ops.filters import apply_box_blur, compute_gradient
from vsrnvfi.settings import MAX_DUPLICATE_RUN

DUPLICATE_THRESHOLD = 0.025
"""About six 8-bit code values: above what lossy compression leaves of a duplicate, below a blink or a cursor."""


def compute_max_change(first: Tensor, second: Tensor, contrast_gain: Tensor) -> Tensor:
    """Return the largest local difference (B) between working-size frames, less an allowance for ringing at edges.

    Only the square root of `contrast_gain` is applied, since a dim frame's noise is not as faint as its detail.
    """
    dx, dy = compute_gradient(first[:, :1] + second[:, :1])
    change = (first - second).abs().amax(1, keepdim=True) - (dx.abs() + dy.abs()) / 8
    return (apply_box_blur(change) * contrast_gain.sqrt()).amax((1, 2, 3))


def find_duplicate_run(index: int, duplicate_indices: Container[int]) -> range:
    """Return the run of equal frames that contains frame `index`. In a longer hold, that frame is a run of its own.

    `duplicate_indices` has the frames that repeat the frame before them.
    """
    start, stop = index, index + 1
    while stop - start <= MAX_DUPLICATE_RUN and start in duplicate_indices:
        start -= 1
    while stop - start <= MAX_DUPLICATE_RUN and stop in duplicate_indices:
        stop += 1
    return range(start, stop) if stop - start <= MAX_DUPLICATE_RUN else range(index, index + 1)
