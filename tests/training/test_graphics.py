"""The graphics that the loader draws, and their ground-truth flows."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from vsrnvfi.ops.warp import warp_backward
from vsrnvfi.training.data.flows import GraphicsFlow
from vsrnvfi.training.data.synthetic.canvas import Canvas
from vsrnvfi.training.data.synthetic.graphics import GraphicsPlan, draw_graphics
from vsrnvfi.training.data.synthetic.shapes import draw_ball
from vsrnvfi.training.data.synthetic.text import draw_static_overlay
from vsrnvfi.training.flow_loss import compute_pyramid_loss

TIMES = np.array([-1.5, 0, 1, 1.5, 0.3])
FRAME_PAIRS = ((1, 2), (2, 1)), ((1, 0), (2, 3)), ((4, 1), (4, 2))
"""The start and end frames of each kind of ground-truth flow."""


@pytest.mark.parametrize("downscale_factor", [2, 4])
@pytest.mark.parametrize("kind", ["scrolling_text", "wires", "particles", "ball", "cartoon"])
def test_warping_by_the_ground_truth_flow_aligns_the_frames(kind, downscale_factor, monkeypatch):
    monkeypatch.setattr("vsrnvfi.training.data.synthetic.graphics._EXTRA_OVERLAY_PROBABILITY", 0)
    errors, differences = torch.zeros(3, 2), torch.zeros(3, 2)
    for seed in range(4):
        canvas = draw_graphics(np.random.default_rng(seed), GraphicsPlan(kind, "moving", False), 128, TIMES)
        layer, flows = canvas.export_graphics(downscale_factor)
        alpha = layer[:, None, None, :, :, 3] / 255
        for kind_index, pairs in enumerate(FRAME_PAIRS):
            cell_size = downscale_factor * (1 if kind_index == 2 else 2)
            for direction, (start, end) in enumerate(pairs):
                cells = F.interpolate(flows[kind_index][None, direction].float(), scale_factor=cell_size)
                flow, mask = cells[:, :2] * cell_size, cells[:, 2:3]
                weight = mask * alpha[start] * warp_backward(torch.ones_like(mask), flow, "zeros").eq(1)
                errors[kind_index, direction] += ((warp_backward(alpha[end], flow) - alpha[start]).abs() * weight).sum()
                differences[kind_index, direction] += ((alpha[end] - alpha[start]).abs() * weight).sum()
                assert (alpha[start] * mask).sum() >= 0.75 * alpha[start].sum()
    # Bilinear warping blurs features of one or two pixels, which leaves an error even with the exact flow.
    assert (errors < 0.45 * differences).all(), errors / differences


def test_a_ball_is_at_its_exact_sub_pixel_position():
    for seed in range(5):
        canvas, times = Canvas(96), np.array([-0.02, 0, 0.02, 0.04, 0.01]) + 0.5
        draw_ball(canvas, np.random.default_rng(seed), times)
        alpha, flow = canvas.layer[..., 3].astype(float), canvas.export_graphics(2).flows.flow_0_to_1[0].float()
        centroids = (alpha[:, None] * np.indices((96, 96))[::-1]).sum((2, 3)) / alpha.sum((1, 2))[:, None]
        expected = flow[:2, flow[2] > 0].mean(1).numpy() * 4
        assert 0.08 < np.hypot(*expected) < 1.2
        assert centroids[2] - centroids[1] == pytest.approx(expected, abs=0.04)


def test_the_target_of_a_static_overlay_is_the_mix_of_the_middle_inputs_by_t():
    changed_count = 0
    for seed in range(20):
        draw_static_overlay(canvas := Canvas(64), np.random.default_rng(seed), TIMES)
        layer = canvas.layer.astype(float)
        assert np.abs(layer[4] - (0.7 * layer[1] + 0.3 * layer[2])).max() <= 0.51
        assert canvas.export_graphics(2).flows.flow_0_to_1[:, 3].all()
        changed_count += (layer[1] != layer[2]).any()
    assert 0 < changed_count < 10


def test_flat_backgrounds_have_no_flow_supervision():
    canvas = draw_graphics(np.random.default_rng(0), GraphicsPlan("particles", "flat", False), 64, TIMES)
    for flow in canvas.export_graphics(2).flows:
        assert not flow[:, 3].any() and 0 < flow[:, 2].mean() < 1


def test_sparse_graphics_weigh_as_much_in_the_flow_loss_as_larger_ones():
    def compute_gradient(row_count):
        mask = (torch.arange(32) < row_count).float().view(1, 1, 32, 1).expand(2, 1, 32, 32)
        graphics = GraphicsFlow(mask.expand(2, 2, 32, 32) * 4, mask, torch.zeros_like(mask))
        levels = [torch.zeros(2, 2, size, size, requires_grad=True) for size in (16, 32)]
        compute_pyramid_loss(levels, torch.full((2, 2, 32, 32), -9.0), graphics, 1.0).backward()
        assert not levels[1].grad[..., row_count:, :].any()
        return torch.stack([level.grad.sum() for level in levels])

    assert (compute_gradient(1) < 0).all()
    torch.testing.assert_close(compute_gradient(1), compute_gradient(8))
