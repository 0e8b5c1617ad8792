"""Convolutions with fused epilogues. cuDNN adds the bias in a second launch, so that launch does the rest too."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vsrnvfi.ops.kernels import can_use_inference_kernel, launch_kernel

CHANNEL_GROUP = 8
"""Tensor cores and these kernels process half-precision channels in groups of this size."""


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 in hardware. Emulated bfloat16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def convert_to_half(layer: nn.Conv2d) -> None:
    """Convert `layer` to fp16 in place, and zero-pad its input and output channels to whole groups."""
    assert layer.bias is not None
    output_padding, input_padding = (-count % CHANNEL_GROUP for count in layer.weight.shape[:2])
    weight = F.pad(layer.weight.data, (0, 0, 0, 0, 0, input_padding, 0, output_padding))
    layer.weight.data = weight.to(torch.float16, memory_format=torch.channels_last)
    layer.bias.data = F.pad(layer.bias.data, (0, output_padding)).half()


def convolve_leaky_relu(
    tensor: Tensor, layer: nn.Conv2d, negative_slope: float, residual: Tensor | None = None
) -> Tensor:
    """Apply `layer` and a leaky ReLU to (B, C, H, W), and add any `residual`, which has the shape of the result."""
    if not _can_fuse(tensor, layer):
        result = layer(tensor) if negative_slope == 1 else F.leaky_relu_(layer(tensor), negative_slope)
        return result if residual is None else result + residual
    result, bias = _convolve_without_bias(tensor, layer)
    residual = bias[:0] if residual is None else residual.contiguous(memory_format=torch.channels_last)
    groups = result.permute(0, 2, 3, 1).view(-1)[::CHANNEL_GROUP]
    launch_kernel("add_bias_leaky_relu", groups, bias, residual, negative_slope)
    return result


def convolve_upsample_add(tensor: Tensor, layer: nn.Conv2d, skip: Tensor) -> Tensor:
    """Apply `layer`, upsample the result bilinearly to the size of `skip`, and add `skip`."""
    if not _can_fuse(tensor, layer):
        return F.interpolate(layer(tensor), skip.shape[-2:], mode="bilinear").add_(skip)
    skip = skip.contiguous(memory_format=torch.channels_last)
    output = torch.empty_like(skip)
    groups = output[:, ::CHANNEL_GROUP].permute(0, 2, 3, 1)
    launch_kernel("add_bias_upsample_add", groups, skip, *_convolve_without_bias(tensor, layer))
    return output


def convolve_to_planar(tensor: Tensor, layer: nn.Conv2d) -> Tensor:
    """Apply `layer` and return planar fp32, the format of all flows, coordinates and frames."""
    if not _can_fuse(tensor, layer):
        result = layer(tensor)[:, : layer.out_channels]
        return result.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
    result, bias = _convolve_without_bias(tensor, layer)
    planes = result.new_empty(len(result), layer.out_channels, *result.shape[2:], dtype=torch.float32)
    return launch_kernel("add_bias_to_planar", planes, result, bias)


def _can_fuse(tensor: Tensor, layer: nn.Conv2d) -> bool:
    is_padded = len(layer.weight) % CHANNEL_GROUP == 0
    return is_padded and can_use_inference_kernel(tensor, layer.weight, dtypes=(torch.float16,))


def _convolve_without_bias(tensor: Tensor, layer: nn.Conv2d) -> tuple[Tensor, Tensor]:
    """Return the channels-last convolution and the bias that remains to be added."""
    assert layer.bias is not None
    result = F.conv2d(tensor, layer.weight, None, layer.stride, layer.padding)
    return result.contiguous(memory_format=torch.channels_last), layer.bias
