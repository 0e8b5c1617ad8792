"""Turns loaded samples into a batch on the training device: synthetic scenes, degradations and graphics.

Every shape here is fixed by the loaded batch's shapes and constants, and nothing synchronises with the host, so that
it can run inside a CUDA graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vsrnvfi.ops.colour import convert_rgb_to_yuv
from vsrnvfi.training.data import degradations
from vsrnvfi.training.data.batches import LoadedBatch
from vsrnvfi.training.data.flows import GraphicsFlow, GroundTruthFlows
from vsrnvfi.training.data.random_table import RandomTable
from vsrnvfi.training.data.synthetic.canvas import FRAME_COUNT
from vsrnvfi.training.data.synthetic.scenes import Scenes
from vsrnvfi.training.data.synthetic.variations import MotionVariations
from vsrnvfi.training.recipes import Recipe

_CHROMA_OFFSET = 128 / 255


class Batch(NamedTuple):
    frames: Tensor
    """The four inputs and the target (B, 5, 3, P, P). With `part=flow`, only the two middle inputs."""
    t: Tensor
    gaps: Tensor
    scale: float
    """The `scale` argument of the network: 1, or 0.5 on a downscaled step."""
    scene_flows: GroundTruthFlows[Tensor] | None
    """The flows of the synthetic scenes, which come first in the batch."""
    graphics_flows: GroundTruthFlows[GraphicsFlow] | None


@torch.no_grad()
def augment_samples(loaded: LoadedBatch, recipe: Recipe) -> Batch:
    samples, size = loaded.samples, loaded.samples.crops.shape[-1]
    frames = samples.crops / 255
    if recipe.dataset == "videos":
        frames[:, :, 1:] -= _CHROMA_OFFSET
    else:
        frames = convert_rgb_to_yuv(frames)

    used_frames = slice(1, 3) if recipe.part == "flow" else slice(None)
    scene_flows = None
    if loaded.synthetic_count:
        synthetic = slice(loaded.synthetic_count)
        variations = MotionVariations(samples.variation_randoms[synthetic], size) if recipe.motion_variations else None
        scenes, times = Scenes(samples.scene_randoms[synthetic], size, variations), samples.times[synthetic]
        scene_flows = _compute_scene_flows(scenes, times, loaded.downscale_factor)
        frames[synthetic, used_frames] = scenes.render_frames(frames[synthetic], times[:, used_frames])

    randoms = RandomTable(samples.photometric_randoms, trailing_dimensions=4)
    frames = degradations.apply_colour_jitter(frames[:, used_frames], randoms, is_strong=recipe.camera_faults)
    if recipe.camera_faults:
        frames = degradations.apply_camera_degradations(frames, samples.times[:, used_frames], randoms, samples.seed)
    if recipe.grain_fraction:
        degradations.add_film_grain(frames, randoms, samples.seed, recipe.grain_fraction)

    # Graphics come after the camera's degradations and before compression, as in a real production.
    graphics_flows = None
    if loaded.graphics is not None and loaded.graphics_indices is not None:
        (layers, flows), indices = loaded.graphics, loaded.graphics_indices
        _composite_layers(frames, layers[:, used_frames], indices, samples.times[:, 4])
        graphics_flows = GroundTruthFlows(*(_expand_graphics_flow(flow, indices, len(frames)) for flow in flows))
    if recipe.compression_fraction:
        degradations.add_compression_artefacts(frames, randoms, samples.is_compressed)
    scale = recipe.architecture.reduction / loaded.downscale_factor
    return Batch(frames, samples.times[:, 4], samples.stated_gaps, scale, scene_flows, graphics_flows)


def _compute_scene_flows(scenes: Scenes, times: Tensor, downscale_factor: int) -> GroundTruthFlows[Tensor]:
    inner, outer, target = times[:, 1:3], times[:, ::3], times[:, 4:]
    return GroundTruthFlows(
        scenes.compute_flows(2 * downscale_factor, inner, inner.flip(1)),
        scenes.compute_flows(2 * downscale_factor, inner, outer),
        scenes.compute_flows(downscale_factor, target, inner),
    )


def _composite_layers(frames: Tensor, layers: Tensor, indices: Tensor, t: Tensor) -> None:
    """Composite the premultiplied uint8 `layers` (G, T, P, P, 4) in place over the samples `indices` (G,)."""
    colour, alpha = (layers.movedim(-1, 2).contiguous() / 255).split([3, 1], 2)
    colour[:, :, 1:].sub_(alpha, alpha=_CHROMA_OFFSET)
    composite = colour.addcmul(frames.index_select(0, indices), 1 - alpha)
    if layers.shape[1] == FRAME_COUNT:
        # Under an overlay that changes, the target is the blend of the two frames, which fusion can select exactly.
        t, (_, first, second, _, target) = t.index_select(0, indices).view(-1, 1, 1, 1), alpha.unbind(1)
        is_dissolving = ((first - second).abs() > 0.3) & ((first.lerp(second, t) - target).abs() < 1 / 255)
        composite[:, 4] = composite[:, 1].lerp(composite[:, 2], t).where(is_dissolving, composite[:, 4])
    frames.index_copy_(0, indices, composite)


def _expand_graphics_flow(flow: Tensor, indices: Tensor, batch_size: int) -> GraphicsFlow:
    """Scatter `flow` (G, 2, 4, h, w) to the samples `indices` of a batch whose other samples are all background."""
    expanded = flow.new_zeros(2, batch_size, *flow.shape[2:], dtype=torch.float32)
    expanded[:, :, 3].fill_(1)
    expanded.index_copy_(1, indices, flow.transpose(0, 1).float())
    return GraphicsFlow(*expanded.flatten(0, 1).split([2, 1, 1], 1))
