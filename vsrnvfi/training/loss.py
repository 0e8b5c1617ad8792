"""The training losses: equation 19, a sharpness loss and the supervised flow losses."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.model.network import Network, Prediction
from vsrnvfi.model.synthesis import blend_directions
from vsrnvfi.ops.colour import convert_yuv_to_rgb
from vsrnvfi.ops.filters import apply_high_pass
from vsrnvfi.ops.splat import splat_softmax
from vsrnvfi.ops.warp import compute_magnitude, downscale_frame, resize_tensor, warp_backward
from vsrnvfi.training.data.augment import Batch
from vsrnvfi.training.flow_loss import compute_pyramid_loss, compute_refined_flow_loss
from vsrnvfi.training.recipes import Recipe

_FUSED_SHARPNESS_FRACTION = 0.25


class LossOutput(NamedTuple):
    loss: Tensor
    metric: Tensor
    """PSNR in dB; with `part=flow`, the negative end-point error. Higher is better."""
    frame: Tensor | None


def compute_reconstruction_loss(error: Tensor, epsilon: float, l1_weight: float) -> Tensor:
    """Return equation 19's first term (B,) for an RGB `error` (B, 3, H, W)."""
    squared = (error.square().mean((1, 2, 3)) + epsilon).log()
    absolute = 2 * (error.abs().mean((1, 2, 3)) + epsilon**0.5 / 2).log()
    return torch.lerp(squared, absolute, l1_weight)


def compute_sharpness_loss(prediction: Prediction, target: Tensor) -> Tensor:
    """Return the deficit of luma gradient against `target` (B, 3, H, W), over cells of 16 x 16 pixels.

    All other terms reward blur. The outputs of the range and null networks are excluded, because those networks
    would learn to cover uncertain regions with high-frequency patterns. The fusion stage would do the same by
    switching between its candidates, so most of the loss is taken before it.
    """
    synthesis = prediction.synthesis
    added = blend_directions(synthesis.range_part + synthesis.null_part, synthesis.blend)
    added = resize_tensor(added[:, :1], target.shape[-2:])
    unfused, fused = (
        prediction.unfused_frame[:, :1] - added,
        prediction.frame[:, :1] - added * prediction.unfused_weight.detach(),
    )

    def measure_detail(luma: Tensor) -> Tensor:
        gradients = luma.diff(dim=2)[..., 1:].abs() + luma.diff(dim=3)[..., 1:, :].abs()
        return (F.avg_pool2d(gradients, 16, ceil_mode=True) + 0.02).log()

    expected = measure_detail(target[:, :1])
    unfused_loss, fused_loss = ((expected - measure_detail(luma)).relu().mean() for luma in (unfused, fused))
    return unfused_loss.lerp(fused_loss, _FUSED_SHARPNESS_FRACTION)


def compute_speckle_loss(prediction: Prediction, target: Tensor) -> Tensor:
    """Return the high-frequency luma power that fusion adds beyond that of `target`, in cells of 8 x 8 pixels.

    Without it, the fusion stage satisfies the sharpness loss by dithering between its candidates.
    """
    fused, unfused, expected = (
        (F.avg_pool2d(apply_high_pass(frame[:, :1]).square(), 8, ceil_mode=True) + 3e-5).log()
        for frame in (prediction.frame, prediction.unfused_frame.detach(), target)
    )
    return (fused - expected.maximum(unfused)).relu().square().mean()


def compute_static_loss(prediction: Prediction, batch: Batch) -> Tensor:
    """Return a concave luma error on the pixels whose target is exactly the unwarped blend of the two middle frames.

    The other terms hardly notice an error of one code value, but in a black bar it flickers.
    """
    _, first, second, _, target = batch.frames[:, :, 0].unbind(1)
    is_static = (first.lerp(second, batch.t.view(-1, 1, 1)) - target).abs() < 1e-6
    return (((prediction.frame[:, 0] - target).abs() * 500).log1p() * is_static).mean()


def compute_residual_loss(prediction: Prediction, target: Tensor) -> Tensor:
    """Return equation 19's second term: the L1 distance between r and H⁺(I - H I_t)."""
    sources, motion = prediction.working_frames, prediction.synthesis.motion
    with torch.no_grad():
        reprojection_error = sources - warp_backward(
            downscale_frame(target, sources.shape[-2:]).repeat(2, 1, 1, 1), motion.flow
        )
        expected = splat_softmax(reprojection_error, *motion).values
    return convert_yuv_to_rgb(prediction.synthesis.residual - expected).abs().mean() * 2


def compute_motion_loss(prediction: Prediction, batch: Batch, graphics_weight: float) -> Tensor:
    """Return the flow losses. Footage has no ground truth, so there the finest level supervises the coarser ones."""
    scene, graphics = batch.scene_flows, batch.graphics_flows
    expected = prediction.flow_levels[-1].detach().clone()
    if scene is not None:
        scene_flow = scene.flow_0_to_1.unflatten(0, (2, -1))
        expected.unflatten(0, (2, -1))[:, : scene_flow.shape[1]] = scene_flow
    loss = compute_pyramid_loss(
        prediction.flow_levels, expected, graphics.flow_0_to_1 if graphics else None, graphics_weight
    )

    # In a wide occlusion, only the ground truth points to the correct layer; the photometric gradient does not.
    flow_t_to_source = torch.cat(prediction.synthesis.warp_parameters.flows.chunk(2, 1))
    refined_flows = prediction.completed_flows.inner, prediction.completed_flows.to_outer, flow_t_to_source
    middle_loss, outer_loss, target_loss = (
        compute_refined_flow_loss(
            flow, scene[index] if scene else None, graphics[index] if graphics else None, graphics_weight
        )
        for index, flow in enumerate(refined_flows)
    )
    is_present = batch.gaps.T.reshape(-1, 1, 1, 1) > 0
    return loss + (middle_loss + (outer_loss * is_present + target_loss) / 2).mean()


def compute_loss(network: Network, recipe: Recipe, batch: Batch) -> LossOutput:
    """Run `network` on `batch`. Every term is a mean over samples, so that processes can average their gradients."""
    return (
        _compute_flow_only_loss(network, recipe, batch)
        if recipe.part == "flow"
        else _compute_full_model_loss(network, recipe, batch)
    )


def _compute_flow_only_loss(network: Network, recipe: Recipe, batch: Batch) -> LossOutput:
    assert batch.scene_flows is not None
    size = network.architecture.compute_working_size(batch.frames.shape[-2], batch.frames.shape[-1], batch.scale)
    features = (network.extract_matching_features(downscale_frame(frame, size)) for frame in batch.frames.unbind(1))
    levels = network.estimate_flow(*features).levels
    ground_truth = batch.scene_flows.flow_0_to_1
    graphics = batch.graphics_flows.flow_0_to_1 if batch.graphics_flows else None
    loss = compute_pyramid_loss(levels, ground_truth, graphics, recipe.graphics_flow_weight)
    if graphics:
        ground_truth = ground_truth.lerp(graphics.flow, graphics.mask)
    return LossOutput(loss, -compute_magnitude(levels[-1].detach() - ground_truth).mean(), None)


def _compute_full_model_loss(network: Network, recipe: Recipe, batch: Batch) -> LossOutput:
    prediction, target = network(batch.frames[:, :4], batch.t, batch.gaps, batch.scale), batch.frames[:, 4]
    error = convert_yuv_to_rgb(prediction.frame - target) * 2
    loss = compute_reconstruction_loss(error, recipe.epsilon, recipe.absolute_share).mean()
    if recipe.architecture.synthesis in ("both", "range"):
        loss = loss + recipe.alpha * compute_residual_loss(prediction, target)
    if recipe.sharpness_weight:
        loss = loss + recipe.sharpness_weight * compute_sharpness_loss(prediction, target)
    if recipe.speckle_weight:
        loss = loss + recipe.speckle_weight * compute_speckle_loss(prediction, target)
    if recipe.static_weight:
        loss = loss + recipe.static_weight * compute_static_loss(prediction, batch)
    if recipe.flow_weight:
        loss = loss + recipe.flow_weight * compute_motion_loss(prediction, batch, recipe.graphics_flow_weight)
    psnr = -10 * (error.detach().square().mean((1, 2, 3)) / 4).clamp(min=1e-5).log10()
    return LossOutput(loss, psnr.mean(), prediction.frame.detach())
