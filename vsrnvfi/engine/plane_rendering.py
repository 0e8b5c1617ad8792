"""Applies the model's full-size stage to the groups of planes of a clip's format."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vsrnvfi.engine.frames import ALPHA_GUIDE_WEIGHT, FrameFormat
from vsrnvfi.model.grain import restore_grain
from vsrnvfi.model.network import FusionGuide, Network, PlaneGroup
from vsrnvfi.model.synthesis import Synthesis
from vsrnvfi.ops.colour import convert_rgb_to_luma
from vsrnvfi.ops.filters import apply_box_blur
from vsrnvfi.ops.render import WarpParameters
from vsrnvfi.ops.warp import resize_tensor, warp_backward

_MIN_ALPHA = 0.02


def render_groups(
    network: Network,
    frame_format: FrameFormat,
    sources: Sequence[list[Tensor]],
    syntheses: Sequence[Synthesis],
    t: Tensor,
    gaps: Tensor,
    static_mask: Tensor | None,
    grain: float,
) -> list[Tensor]:
    """Return the fp32 groups of the mean of the passes' frames. `sources` has the groups of the frames -1 to 2."""
    first, second = ([group.float() for group in groups] for groups in sources[1:3])

    def render_pass(synthesis: Synthesis) -> list[Tensor]:
        parameters, groups = synthesis.warp_parameters, []
        for index, base in enumerate(frame_format.convert_from_working(parameters.base)):
            flows = _shift_to_chroma_siting(frame_format, parameters.flows) if index else parameters.flows
            groups.append(PlaneGroup(first[index], second[index], WarpParameters(flows, parameters.weights, base)))
        outer_frames = [sources[0][0].float(), sources[3][0].float()]
        if frame_format.has_alpha:
            luma_first, luma_second = (_add_alpha_to_luma(frame_format, frame) for frame in (first, second))
            outer_frames = [_add_alpha_to_luma(frame_format, frame) for frame in sources[::3]]
            alpha_groups = _build_alpha_groups(frame_format, first, second, parameters)
            groups = [_build_convex_group(luma_first, luma_second, parameters), *groups, *alpha_groups]
        is_rgb = frame_format.family == "rgb" and not frame_format.has_alpha
        guide = FusionGuide(outer_frames, gaps, frame_format.nominal_peak, is_rgb)
        planes = network.fuse_frame(groups, guide, synthesis.fusion_features, t, static_mask).groups
        return _resolve_alpha(frame_format, planes[1:], parameters) if frame_format.has_alpha else planes

    passes = list(map(render_pass, syntheses))
    groups = [parts[0] if len(parts) == 1 else torch.stack(parts).mean(0) for parts in zip(*passes, strict=True)]
    if grain:
        colours, flows = slice(len(groups) - frame_format.has_alpha), syntheses[0].warp_parameters.flows
        peak, is_rgb = frame_format.nominal_peak, frame_format.family == "rgb"
        groups[colours] = restore_grain(
            groups[colours], sources[1], sources[2], flows, t, strength=grain, peak=peak, is_rgb=is_rgb
        )
    return groups


def _shift_to_chroma_siting(frame_format: FrameFormat, flows: Tensor) -> Tensor:
    """Return `flows` (B, 4, h, w) resampled at the positions of the chroma samples."""
    if not any(frame_format.chroma_offset):
        return flows
    shift = torch.empty_like(flows[:, :2])
    shift[:, 0] = frame_format.chroma_offset[0] * flows.shape[-1] / frame_format.width
    shift[:, 1] = frame_format.chroma_offset[1] * flows.shape[-2] / frame_format.height
    return warp_backward(flows, shift)


def _add_alpha_to_luma(frame_format: FrameFormat, groups: list[Tensor]) -> Tensor:
    """Return the plane that guides the fusion of a frame with alpha."""
    luma = convert_rgb_to_luma(groups[0].float()) if frame_format.family == "rgb" else groups[0].float()
    return luma.add(groups[-1].float(), alpha=ALPHA_GUIDE_WEIGHT)


def _build_convex_group(first: Tensor, second: Tensor, parameters: WarpParameters) -> PlaneGroup:
    """Return a group whose prediction is a convex mix of the warped planes, without the networks' corrections."""
    weights = (parameters.weights + 1e-6) / (parameters.weights + 1e-6).sum(1, keepdim=True)
    base = torch.zeros_like(parameters.base[:, : first.shape[1]])
    return PlaneGroup(first, second, WarpParameters(parameters.flows, weights, base))


def _build_alpha_groups(
    frame_format: FrameFormat, first: list[Tensor], second: list[Tensor], parameters: WarpParameters
) -> list[PlaneGroup]:
    """Return three groups for each group of colour planes: its alpha, its plain colour and its premultiplied colour."""
    groups = []
    for colours in zip(first[:-1], second[:-1], strict=True):
        size = colours[0].shape[-2:]
        alphas = [resize_tensor(frame[-1] / frame_format.max_value, size) for frame in (first, second)]
        for start, end in (alphas, colours, map(torch.mul, colours, alphas)):
            groups.append(_build_convex_group(start, end, parameters))
    return groups


def _resolve_alpha(frame_format: FrameFormat, planes: list[Tensor], parameters: WarpParameters) -> list[Tensor]:
    """Weight the colours by alpha near its edges, since colour under transparent pixels is arbitrary and often black.

    `planes` holds the fused colour groups, and then the fused groups of `_build_alpha_groups`.
    """
    colour_count = len(planes) // 4
    full_alpha = planes[colour_count]
    interior = (apply_box_blur(resize_tensor(full_alpha, parameters.flows.shape[-2:]), 3) * 200 - 199).clamp(0, 1)
    for index, colour in enumerate(planes[:colour_count]):
        alpha, plain, premultiplied = planes[colour_count + 3 * index :][:3]
        weighted = plain + (premultiplied - plain * alpha) / alpha.clamp(min=_MIN_ALPHA)
        colour.lerp_(weighted, 1 - resize_tensor(interior, colour.shape[-2:]))
    return [*planes[:colour_count], full_alpha.clamp(0, 1) * frame_format.max_value]
