"""Converts planar fp32 tensors to the input format of a convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.convolution import CHANNEL_GROUP


def concatenate_inputs(tensors: list[Tensor], limit: float, dtype: torch.dtype) -> Tensor:
    """Concatenate (B, ·, H, W) into one channels-last tensor, clamped to ±`limit`. fp16 is padded to whole groups."""
    inputs = F.hardtanh(torch.cat(tensors, 1), -limit, limit, inplace=True)
    if dtype == torch.float16 and (padding := -inputs.shape[1] % CHANNEL_GROUP):
        inputs = F.pad(inputs, (0, 0, 0, 0, 0, padding))
    return inputs.to(dtype, memory_format=torch.channels_last)
