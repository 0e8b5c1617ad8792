"""The paper's flow network: torchvision's RAFT, frozen. It needs the `raft` extra."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vsrnvfi.ops.colour import convert_yuv_to_rgb
from vsrnvfi.ops.filters import downsample_by_two

_MIN_EXTENT = 128
"""RAFT's correlation pyramid needs a height and a width of this many pixels."""


class RaftFlow(nn.Module):
    """Has the interface of `PyramidFlow`, with one level."""

    def __init__(self, iteration_count: int) -> None:
        super().__init__()
        self.iteration_count = iteration_count
        try:
            from torchvision.models.optical_flow import raft_large
        except ImportError as error:
            raise ValueError("RAFT needs torchvision, the `raft` extra: pip install torchvision") from error
        self.raft = raft_large().requires_grad_(False).eval()

    def load_pretrained(self) -> None:
        """Download torchvision's weights. A saved model holds its own copy, and needs no download."""
        from torchvision.models.optical_flow import Raft_Large_Weights

        self.raft.load_state_dict(Raft_Large_Weights.DEFAULT.get_state_dict(check_hash=True, weights_only=True))

    def train(self, mode: bool = True) -> "RaftFlow":
        """Stay in evaluation mode, so that the batch statistics stay frozen too."""
        return self

    def build_pyramid(self, frame: Tensor) -> list[Tensor]:
        """Return the one level that RAFT takes: RGB (B, 3, h, w) in [-1, 1]."""
        return [convert_yuv_to_rgb(frame).clamp(0, 1) * 2 - 1]

    @torch.no_grad()
    def estimate_forward_flow(self, first: list[Tensor], second: list[Tensor]) -> Tensor:
        """Return the flow (B, 2, h / 2, w / 2) from `first` to `second`."""
        height, width = first[0].shape[-2:]
        right, bottom = (max(_MIN_EXTENT - extent, -extent % 8) for extent in (width, height))
        padded = (F.pad(pyramid[0], (0, right, 0, bottom), mode="replicate") for pyramid in (first, second))
        return downsample_by_two(self.raft(*padded, self.iteration_count)[-1][..., :height, :width].float()) / 2

    def forward(self, first: list[Tensor], second: list[Tensor], initial_flow: Tensor) -> list[Tensor]:
        """Return the bidirectional flow. RAFT searches the whole frame, so it ignores `initial_flow`."""
        return [torch.cat([self.estimate_forward_flow(first, second), self.estimate_forward_flow(second, first)])]
