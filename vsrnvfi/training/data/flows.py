"""The types of the ground-truth flows. A flow batch (2B, 2, h, w) holds frame 0's flows and then frame 1's."""

from typing import NamedTuple

from torch import Tensor


class GroundTruthFlows[T](NamedTuple):
    """The three kinds of supervised flow, each in pixels of its own grid."""

    flow_0_to_1: T
    """The flows 0→1 and then 1→0, at half the working size."""
    flow_to_outer: T
    """The flows 0→-1 and then 1→2, at half the working size."""
    flow_t_to_source: T
    """The flows t→0 and then t→1, at the working size."""


class GraphicsFlow(NamedTuple):
    """The flow of the moving graphics in a whole batch, with the masks (2B, 1, h, w) that weight the flow losses."""

    flow: Tensor
    mask: Tensor
    """This is 1 where `flow` is valid, and 0 elsewhere."""
    background_mask: Tensor
    """This is 1 where the flow of the scene or the footage applies: not on `mask`, bars or flat backgrounds."""
