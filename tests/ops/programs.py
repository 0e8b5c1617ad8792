"""Operators on tensors (2B, 8, H, W), from which the tests of kernel generation build programs."""

import torch
import torch.nn.functional as F

from vsrnvfi.ops.concatenate import concatenate_inputs
from vsrnvfi.ops.filters import apply_box_blur
from vsrnvfi.ops.warp import swap_directions, warp_backward

ELEMENTWISE_OPERATORS = [
    lambda a, b: torch.add(a.cos(), b.sin(), alpha=0.5) - (1 - b),
    lambda a, b: a.tanh().exp() * b.abs().log1p() / (b.square() + 1).sqrt(),
    lambda a, b: (a.abs() + 1).log() + (b.abs() + 1).log2() + (a.abs() + 1).rsqrt() + (b.abs() + 1).pow(-0.3),
    lambda a, b: torch.addcmul(-a, b, b.sigmoid(), value=-2).clamp(max=1.5),
    lambda a, b: a.lerp(b, a.sigmoid()).lerp(a, 0.75) + F.hardtanh(b, -0.5, 1) + a.clamp(min=b),
    lambda a, b: a.maximum(b) - a.minimum(b).hypot(b) + (b.abs() + 1).reciprocal(),
    lambda a, b: torch.where((a > 0) & ~(a <= b), a, b * 0).clamp(min=0) + a.masked_fill(a < -1, -1),
    lambda a, b: (a >= 9).float() + (a == a.clone()) * b + (b != b.clone()) + (b / 99).round(),
]

STRUCTURAL_OPERATORS = [
    lambda a, b: a.softmax(1) + b.sum(1, keepdim=True) / 4 + a.amax(1, keepdim=True),
    lambda a, b: torch.cat([a[:, 5:], b[:, 1:6]], 1),
    lambda a, b: torch.cat([a.chunk(2)[1], b.chunk(2)[0]]) + swap_directions(a),
    lambda a, b: F.pad(a[:, ::2], (0, 0, 0, 0, 0, 4), value=0.5) + F.pad(b, (0, 0, 0, 0, 0, -7)),
    lambda a, b: a * b[:, 1:2, :1, :1].sigmoid() + b[:1] + a[0, 0, 0, 0],
    lambda a, b: a[..., :1, :] + b[..., -1:] + a.roll(1, 0),
    lambda a, b: a.mean((2, 3), keepdim=True) + b.flip(3) + a.cumsum(1) / 4,
    lambda a, b: (a.flatten(2).softmax(1) * b.flatten(0, 2).mean(0).sum()).view_as(a).tanh(),
    lambda a, b: a.mT.contiguous().mT + torch.stack(b.unbind(1)[::-1], 1),
    lambda a, b: warp_backward(a, b[:, 2:4].tanh(), swap_source=True) + apply_box_blur(b.clone()),
    lambda a, b: concatenate_inputs([a, b[:, :3]], 2.0, torch.half)[:, 2:10].float() / 99,
]

IN_PLACE_OPERATORS = [
    lambda a, b: a.mul_(0.5).add_(b.tanh()),
    lambda a, b: (a[:, 2:5].abs_(), a.chunk(2)[1].neg_(), a)[-1],
    lambda a, b: a.copy_(swap_directions(a)),
    lambda a, b: (a[..., 1:].copy_(b.sigmoid()[..., :-1]), a)[-1],
    lambda a, b: a.cumsum_(2).tanh_(),
]


def apply_memory_operators(a, b, cache):
    """Use a cache (2, 3, 8, H, W), and each dtype that a kernel loads or stores."""
    slots = torch.arange(len(a) // 2, device=a.device).flip(0) + 1
    gathered = cache.index_select(1, slots).flatten(0, 1)
    cache.index_copy_(1, slots, (gathered + a).unflatten(0, (2, -1)))
    integers = [
        torch.empty_like(a, dtype=dtype).copy_((b * scale).round().clamp(0, 255))
        for dtype, scale in ((torch.uint8, 64), (torch.uint16, 128))
    ]
    samples = [apply_box_blur(item.float()) + item.float() for item in integers]
    return gathered, cache, *samples, a > b, concatenate_inputs([a], 1.0, torch.half)
